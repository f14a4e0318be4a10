"""The default sampler for hundreds to tens of thousands of unknowns."""
