"""What the answer would be without some of the data, or with one datum more."""
