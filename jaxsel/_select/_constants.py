"""The constants of `select`'s model, which `_select.py` states. One set serves all data.

A row's *reach* is the squared distance within which it expects three picks. Its *soft cluster* is a
unit vector that is alike for rows that neighbours bind together (`_diffusion.py`).
"""

# The weight of 1 − (cosine between soft clusters) in a row's loss. Distance / reach has weight 1.
CLUSTER_WORTH = 2.0
# A pick beyond this many times a row's reach is no worse for being farther.
FARTHEST = 2.0
# The weight of a wild row, one far from all others. In full, a few such rows would pass for a
# cluster worth a pick.
WILD_WEIGHT = 0.1

# The links of each row in the diffusion: few enough that a small class keeps them to itself.
NEIGHBORS = 10
# A neighbour is ranked by its squared distance less this share of its mean one from its own
# neighbours. That marks down hubs, which are near everything.
HUB_DISCOUNT = 0.5

# The rows whose kernel gives the principal components, and how many of those diffuse.
LANDMARKS, COMPONENTS = 256, 64
# Diffusion should spread about as far as a pick serves. It takes (rows per pick) / ROWS_PER_STEP
# steps, within the bounds STEPS.
ROWS_PER_STEP = 4
STEPS = 2, 16
# A component with singular value s starts at s² / (s + floor · s_max)^power, about √s. That is
# half whitened, so that one strong nuisance, such as lighting, cannot drown the rest.
WHITENING_POWER = 1.5
WHITENING_FLOOR = 0.01

# A swap must gain this share of the heaviest row's weight, which is above rounding.
LEAST_SWAP_GAIN = 1e-4
SWAP_ROUNDS = 14  # on the graph

# In `_balance.py`, k picks may have a squared bias of k + USUAL_BIAS k^1.5. BALANCE is the full
# size of the penalty λ on more.
USUAL_BIAS, BALANCE = 0.3, 0.25

# With a target. Each of its rows lists this many candidates for each pick that falls to it, which
# leaves a choice even where most are copies.
LISTED_FOR_EACH_PICK = 16
# A candidate's worth to a target is this power of its squared distance from the labelled rows over
# that from the target. Distances concentrate, so the ratio itself would hardly tell rows apart.
CONTRAST_POWER = 3
# A candidate's squared distance from the labelled rows counts up to this multiple of the target's.
UNKNOWN_ENOUGH = 1.5
# Distances under this share of the largest on a target's list count about alike.
NEAR_ENOUGH = 0.01
# A candidate's worth falls in proportion once its squared distance from a chosen row is under this
# multiple of that from the target.
COPY_DISTANCE = 1.5

# The exact path holds n × n arrays, and each of its k + n / 64 swaps costs n k. Within these
# bounds it takes about two seconds.
EXACT_ROWS = 5000
EXACT_WORK = 1e8
