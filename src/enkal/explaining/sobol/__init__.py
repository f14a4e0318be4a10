"""Sobol indices over the prior, from an emulator that fresh runs have checked."""
