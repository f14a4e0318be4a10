"""Ensemble Kalman inversion and its parts."""
