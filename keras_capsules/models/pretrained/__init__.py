"""Pretrained models by name, and the capsule head for their features."""
