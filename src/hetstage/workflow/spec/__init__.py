"""Reading a workflow file: its syntax, its keys, and the errors that it can have on any machine."""
