"""The `credentials` check. It runs beside the container engine where it can, so it needs only the standard library."""
