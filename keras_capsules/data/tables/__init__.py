"""From Arrow tables, whatever their format, to examples and to inputs to answer."""
