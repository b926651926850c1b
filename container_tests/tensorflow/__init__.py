"""The TensorFlow checks, one script each; what they share is in `support`."""
