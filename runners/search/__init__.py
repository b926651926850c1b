"""The effects that `bisect` and `supported` need: resolving packages, and running trials."""
