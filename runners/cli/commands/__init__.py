"""One module a command. `main` returns what went wrong, or None."""
