"""Key columns, which say which row is which."""
