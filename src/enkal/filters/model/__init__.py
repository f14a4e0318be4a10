"""A state-space model, and its parts at one time step."""
