"""Cheap stand-ins for the model, fitted to its runs."""
