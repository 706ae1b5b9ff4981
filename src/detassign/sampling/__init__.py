"""Steps that follow any rule, and choose which of its positives and background priors a loss reads."""
