"""A table of cells, whatever kind of file it came from."""
