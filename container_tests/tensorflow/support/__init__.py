"""What the TensorFlow checks share: the device, a small model, and the ranks of Horovod."""
