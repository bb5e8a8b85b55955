"""One file a format, from a path to rows, arrays or lists of files."""
