"""A PEST control file as a study."""
