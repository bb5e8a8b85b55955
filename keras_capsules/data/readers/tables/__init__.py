"""From the cells of a table, whatever its format, to examples. `examples.py` has the steps."""
