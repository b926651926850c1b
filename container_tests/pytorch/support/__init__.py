"""What the PyTorch checks share: the device, the process group, models and training."""

import gc

# Importing torch and its compiler makes a great many objects that stay. Looking for garbage among them, again and
# again and once more at the exit, takes much of a short check's time. What a check itself makes is still collected.
gc.set_threshold(200_000)
if hasattr(gc, "freeze"):  # from Python 3.7
    gc.freeze()
