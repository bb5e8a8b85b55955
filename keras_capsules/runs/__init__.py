"""What training stores, and what a stored run answers. Private: use `kc.load_run`."""
