"""Stateless capsule maths on `keras.ops`. Private: use the layers."""
