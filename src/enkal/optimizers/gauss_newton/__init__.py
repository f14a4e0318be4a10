"""The default optimiser."""
