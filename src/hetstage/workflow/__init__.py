"""Workflow files, and the launcher that runs them.

`spec` reads a file, `plan` decides how it runs on this machine, and `launch` runs it. `jobs` has
the programs that a run starts beside the user's tasks.
"""
