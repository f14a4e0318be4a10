"""Arrays that are too large for memory."""
