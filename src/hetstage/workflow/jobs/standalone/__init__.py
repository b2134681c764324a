"""What runs on a task's own interpreter. It is started by path, and imports nothing of ours."""
