"""The command line: the `dlmatrix` command, the nox glue, and one module for each command."""
