"""What a result rests on: which parameters the data determine, which data matter, and which parameters do."""
