"""Stands in for Apex, which needs a GPU to build and to run: its documented names, on torch's own code."""
