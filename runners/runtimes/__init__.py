"""What a job runs inside. A runtime builds commands; a host runs them."""
