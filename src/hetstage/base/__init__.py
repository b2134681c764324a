"""Files, paths, locks, signals and sizes. Used by all other packages; loads no NumPy."""
