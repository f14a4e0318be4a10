"""Ensemble smoothers, which are exact for a linear model."""
