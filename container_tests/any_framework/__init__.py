"""The checks that are the same for PyTorch and TensorFlow, one script each."""
