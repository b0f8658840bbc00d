"""Whole programs for each kind of call. Operations, `sash.torch` and Dask all get theirs from `factory`."""
