"""Studies without rounds."""
