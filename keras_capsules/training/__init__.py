"""Fitting, evaluating and resuming, and the run folder. Private: use `kc.train`."""
