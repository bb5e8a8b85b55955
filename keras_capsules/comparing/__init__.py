"""Comparing models on the same folds and seeds."""
