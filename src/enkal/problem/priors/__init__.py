"""Priors, as maps from normal scores to the parameters that the model receives."""
