"""How the data scatter around the model's outputs."""
