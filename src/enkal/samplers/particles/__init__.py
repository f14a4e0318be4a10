"""Samplers whose members move each other, with no Metropolis test."""
