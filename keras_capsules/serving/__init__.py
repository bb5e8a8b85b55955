"""Exports, and the checks on them. Private: use `kc.export`."""
