"""What starts, watches and ends a check. Nothing here is a check."""
