"""AD³ on a torch device. Torch is imported only when a device is requested."""
