"""The exchange benchmark: `cases` says what is moved, `contenders` by whom, and `burst` how.

The workers of ADIOS2 run in an environment that has only NumPy and mpi4py, so this imports nothing.
"""
