"""Ensemble randomised maximum likelihood: a full form, and an approximate one for localised studies."""
