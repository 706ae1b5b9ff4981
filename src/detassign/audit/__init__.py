"""Runs a rule over a whole data set, and says which objects it never teaches, why, and what would help."""
