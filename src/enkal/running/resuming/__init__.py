"""Going on from runs that were made before: checking their model, and learning from them."""
