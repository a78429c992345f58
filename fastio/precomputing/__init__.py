"""All that drives a dataset to fill a cache: `precompute` and `cached`."""
