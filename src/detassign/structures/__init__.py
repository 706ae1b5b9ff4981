"""What a rule takes and returns."""
