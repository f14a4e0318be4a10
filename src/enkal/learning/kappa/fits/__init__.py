"""The best fits to the training data, and their derivatives by the weights."""
