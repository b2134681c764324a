"""Readers of the files and streams that a workflow names as a `source`, one for each format."""
