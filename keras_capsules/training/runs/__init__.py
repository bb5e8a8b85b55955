"""What a run of any task stores. Private: use `kc.load_run`."""
