"""Running a plan: servers, processes and their guards, and the files that a run leaves."""
