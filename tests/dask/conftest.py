import itertools

import dask
import dask.dataframe as dd
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.fixture(autouse=True)
def small_parts():
    """A pool of 1,024 rows makes four parts, and parts of one size share their programs."""
    with dask.config.set({"jaxsel.part-rows": 256}):
        yield


@pytest.fixture
def pool():
    """32 clusters of 32 rows in float16, and their numbers, by which they are sorted."""
    rng, labels = np.random.default_rng(0), np.arange(1024) // 32
    features = 3 * rng.standard_normal((32, 16))[labels] + rng.standard_normal((1024, 16))
    return features.astype(np.float16), labels


@pytest.fixture
def shards(tmp_path_factory):
    """Writes uneven Parquet files, two of them empty, and reads them as a frame."""

    def write(vectors, fixed=True, **columns):
        folder, size = tmp_path_factory.mktemp("shards"), len(vectors)
        kind = pa.list_(pa.float16(), len(vectors[0]) if fixed else -1)
        ids = 2**60 + np.arange(size)
        table = pa.table({"id": ids, "embedding": pa.array(list(vectors), kind), **columns})
        edges = [0, 0, 1, 100, 100, 700, size]
        for number, (start, stop) in enumerate(itertools.pairwise(edges)):
            pq.write_table(table[start:stop], folder / f"{number}.parquet")
        return dd.read_parquet(folder)

    return write
