"""Looking at staged data and at finished runs. Most of it needs the `analysis` extra."""
