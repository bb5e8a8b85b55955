"""SavedModel export. Private: use `kc.export`."""
