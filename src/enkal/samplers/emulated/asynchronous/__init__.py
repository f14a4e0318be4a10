"""The default sampler without rounds."""
