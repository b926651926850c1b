"""`--on kubernetes`: each check is a Job, made with the user's own kubectl."""
