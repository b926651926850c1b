"""What the PyTorch checks share: the device, the process group, models and training."""
