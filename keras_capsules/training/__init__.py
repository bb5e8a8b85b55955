"""Fitting and resuming. Private: use `kc.train`."""
