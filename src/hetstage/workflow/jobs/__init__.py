"""The programs that the launcher adds to a run: archivers, sources and HDF5 placeholders."""
