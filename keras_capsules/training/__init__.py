"""Fitting and resuming any compiled model. It knows nothing of classes. Private: use `kc.train`."""
