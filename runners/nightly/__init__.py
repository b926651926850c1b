"""What a written workflow runs after a nightly run: the search for culprits, and the issue that names them."""
