"""What the checks of every framework share. Nothing here imports a framework."""
