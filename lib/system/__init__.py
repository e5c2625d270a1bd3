"""Files, keys, devices and processes. Nothing here knows of cars or of training."""
