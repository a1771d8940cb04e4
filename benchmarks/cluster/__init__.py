"""Selecting from Parquet shards on Dask, beside one process."""
