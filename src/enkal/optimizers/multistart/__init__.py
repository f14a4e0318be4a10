"""Several descents: where to start them, and what their ends say of the best fit."""
