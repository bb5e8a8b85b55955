"""Training and opening a run of any task. Private: use the names in `keras_capsules`."""
