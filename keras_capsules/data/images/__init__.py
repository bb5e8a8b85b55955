"""Image files and arrays to pixels in 0..255."""
