"""SageMaker: the service itself, and its container contract on hosts of our own."""
