"""Arrays without a service: dtypes, layouts, labels, copy kernels and plugins."""
