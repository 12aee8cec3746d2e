"""Running jobs on a Dask cluster, where each Dask worker hands them to a local engine of its own."""
