"""Where the default sampler runs the model, beside its own draws."""
