"""A Dask cluster whose workers are jobs in a queue such as Slurm's. Only a study that names a queue loads this."""
