"""Updates in which each datum moves only the parameters near it."""
