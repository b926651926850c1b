"""Somewhere that commands run."""
