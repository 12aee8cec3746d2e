"""The places where jobs can run: this machine, a Dask cluster, or the ranks of torchrun."""
