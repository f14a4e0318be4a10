"""The [data.NAME] tables."""
