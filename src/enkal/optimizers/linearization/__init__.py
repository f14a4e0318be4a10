"""The model's slopes at one point, and what follows from them."""
