"""One descent of the default optimiser."""
