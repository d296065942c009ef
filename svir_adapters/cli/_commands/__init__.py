"""One module for each command. Its `run(arguments)` returns the exit status, or raises."""
