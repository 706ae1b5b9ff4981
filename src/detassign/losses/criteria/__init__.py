"""The published losses: one file for each family, in which a rule and terms meet."""
