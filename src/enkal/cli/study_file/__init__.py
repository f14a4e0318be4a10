"""Reading a study from its TOML file."""
