"""The weight of the prior in a best fit: rules that adapt it, and penalties that replace it."""
