"""What a filter gives for a whole series."""
