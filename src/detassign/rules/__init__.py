"""The rules, one a file, and their published presets."""
