"""The built-in checks, run through nox on real frameworks: sound ones, and sabotaged ones."""
