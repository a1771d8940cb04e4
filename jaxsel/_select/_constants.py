"""The constants of `select`'s model. One set serves all data."""

# Angles suit embeddings and text. Distance gets the rest, for low-dimensional tables.
ANGLE_SHARE = 0.7
# A row this near the mean, in squared units of the pool's spread, has no direction.
AT_THE_MEAN = 1e-5

# Few enough that a small class keeps its neighbours to itself.
NEIGHBORS = 10
# The rows nearest by plain similarity, among which hubs are then marked down.
SHORTLIST = 30
# The share of a row's mean similarity to its own neighbours that counts against it as a hub.
HUB_DISCOUNT = 0.5

# The principal components that diffuse, and how often. Clusters outlast that many steps.
COMPONENTS = 64
DIFFUSION_STEPS = 30
# A component with singular value s starts at s² / (s + floor · s_max)^power, about √s. That is
# half whitened, so that one strong nuisance, such as lighting, cannot drown the rest.
WHITENING_POWER = 1.5
WHITENING_FLOOR = 0.01

# A swap must gain this share of the heaviest row's weight, which is above rounding.
LEAST_SWAP_GAIN = 1e-4

# With a target. Each of its rows lists this many candidates for each pick that falls to it, which
# leaves a choice even where most are copies.
LISTED_FOR_EACH_PICK = 16
# A candidate's worth to a target is this power of its squared distance from the labelled rows over
# that from the target. Distances concentrate, so the ratio itself would hardly tell rows apart.
CONTRAST_POWER = 3
# The first of those distances counts up to this multiple of the target's own.
UNKNOWN_ENOUGH = 1.5
# Distances under this share of the largest on a target's list count about alike.
NEAR_ENOUGH = 0.01
# Worth falls in proportion once a row's squared distance from a chosen one is under this multiple
# of that from the target.
COPY_DISTANCE = 1.5

# The exact path holds n × n arrays, and each of its k + n / 64 swaps costs n k. Within these
# bounds it takes about two seconds.
EXACT_ROWS = 5000
EXACT_WORK = 1e8

# On the graph: the rows whose kernel gives the principal components.
LANDMARKS = 256
# Diffusion should spread about as far as a pick serves: a step for so many rows to a pick.
ROWS_PER_STEP = 4
STEPS_ON_GRAPH = 2, 8
# What sharing a cluster is worth, where being at no distance is worth 1.
CLUSTER_WORTH = 2.0
# Distances count relative to a row's own reach, so that dense regions keep their share of the
# picks. Below this share of the typical reach, rows are near-copies and get fewer.
LEAST_REACH = 0.2
SWAP_ROUNDS = 14
