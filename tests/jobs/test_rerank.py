import jax
import numpy as np
import pytest
import scipy.sparse
import scipy.special
import scipy.stats
from sklearn.metrics.pairwise import cosine_similarity

import jaxsel
from jaxsel import SelectionError, Status, rerank
from jaxsel._rerank._scores import standardize
from jaxsel.constraints import Budget, Quota

RNG = np.random.default_rng(0)
EMBEDDINGS = (RNG.normal(size=(8, 12))[np.arange(40) % 8] + RNG.normal(size=(40, 12)) / 5).astype(
    "f"
)
SCORES = RNG.normal(size=40)


@pytest.mark.parametrize("diversity", [0, 0.2, 0.5, 0.9, 1])
def test_it_matches_a_search_by_determinants(diversity):
    cosines, scores, chosen = (
        cosine_similarity(EMBEDDINGS.astype(float)),
        scipy.stats.zscore(SCORES),
        [SCORES.argmax()],
    )

    def value(rows):
        volume = np.linalg.slogdet(cosines[np.ix_(rows, rows)])[1]
        return (1 - diversity) * scores[rows].sum() + diversity * volume

    for _ in range(7):
        chosen.append(max(set(range(40)) - set(chosen), key=lambda i: value([*chosen, i])))
    for data in (EMBEDDINGS, jax.device_put(EMBEDDINGS)):  # searched by NumPy, and by XLA
        assert rerank(data, SCORES, 8, diversity=diversity).indices.tolist() == chosen


def test_scales_shifts_and_containers_change_nothing():
    expected = rerank(EMBEDDINGS, SCORES, 8).indices.tolist()
    for scores in (SCORES * 1e300, SCORES * 1e-30, SCORES + 1e9, list(SCORES - 50)):
        assert rerank(EMBEDDINGS, scores, 8).indices.tolist() == expected
    lengths = np.logspace(-30, 30, 40, dtype=np.float32)[:, None]
    for data in (
        EMBEDDINGS * lengths,
        scipy.sparse.csr_array(EMBEDDINGS),
        jaxsel.kernels.Linear(EMBEDDINGS),
    ):
        assert rerank(data, SCORES, 8).indices.tolist() == expected
    extremes = [1e300, 1, 3, 2, -1e300]
    assert rerank(EMBEDDINGS[:5], extremes, 5, diversity=0).indices.tolist() == [0, 2, 3, 1, 4]


def test_a_result_with_no_embedding_keeps_its_place():
    order, embeddings = np.argsort(-SCORES), EMBEDDINGS.copy()
    embeddings[order[[2, 30]]] = 0
    picks = rerank(embeddings, SCORES, 16, diversity=0.9).indices.tolist()
    assert rerank(jax.device_put(embeddings), SCORES, 16, diversity=0.9).indices.tolist() == picks
    assert picks[2] == order[2]
    assert order[30] not in picks


@pytest.mark.parametrize("diversity", [0.05, 0.5, 1])
def test_no_copy_comes_while_distinct_results_are_left(diversity):
    """The 20 items span their 12 dimensions long before the last of them is shown."""
    twice, scores = np.tile(EMBEDDINGS[:20], (2, 1)), np.tile(SCORES[:20], 2)
    picks = rerank(twice, scores, 30, diversity=diversity).indices.tolist()
    assert sorted(picks[:20]) == [*range(20)]
    assert picks[20:] == (20 + np.argsort(-SCORES[:20])[:10]).tolist()
    assert rerank(jax.device_put(twice), scores, 30, diversity=diversity).indices.tolist() == picks


def test_past_the_rank_near_copies_still_wait(rng):
    items = rng.normal(size=(300, 32))
    edited = np.vstack([items, items + 0.02 * rng.normal(size=items.shape)])
    picks = rerank(edited, np.tile(rng.normal(size=300), 2), 100).indices
    assert len(set((picks % 300).tolist())) == 100


def test_few_candidates_give_a_shorter_list_without_compiling(no_compilation):
    rerank(EMBEDDINGS, SCORES, 8)
    with no_compilation():
        for size in (0, 1, 3):
            picked = rerank(EMBEDDINGS[:size], SCORES[:size], 10)
            assert picked.status.item() == Status.OK
            assert sorted(picked.indices.tolist()) == [*range(size), *[size] * (10 - size)]


@pytest.mark.parametrize(
    "wild", [[-3.4e38], [-3.4e38] * 50, [-999], [1e6], [-1e300, 1e300], [1e9, -1e6, -1e12]]
)
def test_wild_scores_leave_the_order_of_the_others(wild):
    # Along an axis of their own, so that only their scores could matter.
    embeddings = np.pad(EMBEDDINGS, ((0, len(wild)), (0, 1)))
    embeddings[40:, -1], first = 1, int(max(wild) > 0)
    picks = rerank(embeddings, [*SCORES, *wild], 8 + first).indices.tolist()
    assert picks == [40 + np.argmax(wild)] * first + rerank(EMBEDDINGS, SCORES, 8).indices.tolist()


def test_skewed_and_clumped_scores_are_not_wild(rng):
    for scores in [
        rng.lognormal(size=200),
        np.append(rng.gamma(0.5, 3, 30), np.zeros(170)),
        np.append(rng.uniform(0, 0.8, 50), 12),  # only one result has the rare word
        scipy.special.expit(np.append(rng.normal(-9, 1, 50), [1, 3, 5])),
        np.append(rng.normal(9, 1e-4, 20), 6),
        np.array([-0.1, -0.2, -30]),
        np.array([0.0, 1, 0, 0]),
    ]:
        found = standardize(scores, np.ones(len(scores), bool))[0]
        np.testing.assert_allclose(found, (scores - scores.max()) / scores.std(), rtol=1e-6)


@pytest.mark.parametrize("diversity", [0, 0.5, 0.9])
def test_a_second_page_continues_the_first(diversity):
    embeddings = np.where(np.arange(40)[:, None] == np.argsort(-SCORES)[6], 0, EMBEDDINGS)
    both = rerank(embeddings, SCORES, 10, diversity=diversity).indices.tolist()
    for data in (embeddings, jax.device_put(embeddings)):
        second = rerank(data, SCORES, 6, diversity=diversity, labeled=both[:4])
        assert second.indices.tolist() == both[4:]
    last = rerank(embeddings, SCORES, 3, diversity=diversity, labeled=np.arange(40) != 7)
    assert last.indices.tolist() == [7, 40, 40]


def test_caps_give_a_shorter_list_without_compiling(no_compilation):
    sites = np.array(["a", "b", "c"])[np.arange(40) % 3]
    with no_compilation():
        for size in (0, 2, 20, 40):
            quota = Quota(sites[:size], at_most=2)
            picked = rerank(EMBEDDINGS[:size], SCORES[:size], 10, constraints=quota)
            assert sorted(picked.rows(sites[:size])) == sorted(sites[: min(size, 6)])


def test_numpy_and_xla_keep_to_caps_alike():
    lengths = set()
    for rng in map(np.random.default_rng, range(8)):
        limits = [Quota(rng.integers(12, size=16), at_most=1) for _ in range(2)]
        for more in ([], [Budget(rng.integers(1, 9, 16), 20)]):
            first, second = (
                rerank(data, SCORES[:16], 10, labeled=[3], constraints=limits + more)
                for data in (EMBEDDINGS[:16], jax.device_put(EMBEDDINGS[:16]))
            )
            assert first.indices.tolist() == second.indices.tolist()
            lengths.add(len(first.rows(range(16))))
    assert len(lengths) > 2


def test_results_share_no_buffers():
    first = rerank(EMBEDDINGS, SCORES, 8)
    for array in (first.indices, first.filled, first.status):
        array.delete()  # as donation does
    second = rerank(EMBEDDINGS, SCORES, 8).check()
    assert (second.filled.tolist(), second.status.item()) == ([True] * 8, Status.OK)


def test_a_batch_of_queries():
    valid = np.arange(40) < np.array([[40], [25], [3], [40]])
    scores = np.where(valid, SCORES, np.nan).astype(np.float32)
    scores[3, 7], scores[1, 9] = np.inf, -3.4e38
    embeddings = np.where(valid[..., None], EMBEDDINGS, np.nan)
    batch = jax.vmap(lambda x, s, mask: rerank(x, s, 6, labeled=[1], valid=mask))(
        embeddings, scores, valid
    )
    assert batch.status.tolist() == [0, 0, 0, Status.NOT_FINITE]
    for lane, size in enumerate([40, 25, 3]):
        alone = rerank(EMBEDDINGS[:size], scores[lane, :size], 6, labeled=[1])
        assert batch.indices[lane, : size - 1].tolist() == alone.indices.tolist()[: size - 1]
        assert batch.filled[lane].tolist() == alone.filled.tolist()


def test_refusals():
    for data, scores, keywords, message in [
        (EMBEDDINGS, SCORES[:9], {}, r"scores must have shape \(40,\)"),
        (EMBEDDINGS, np.where(np.arange(40) == 4, np.nan, SCORES), {}, "score of row 4"),
        (np.where(np.arange(40)[:, None] == 5, np.nan, EMBEDDINGS), SCORES, {}, "Row 5"),
        (EMBEDDINGS, SCORES, {"diversity": 1.5}, r"diversity must be in \[0, 1\]"),
    ]:
        with pytest.raises(SelectionError, match=message):
            rerank(data, scores, 3, **keywords)
