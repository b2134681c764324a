"""Deciding how a workflow runs here: hosts, jobs, command lines, and what starts when."""
