"""Named circuit settings, one TOML file each."""
