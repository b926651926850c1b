"""Python packages: all that speaks to uv or to a package index from this side."""
