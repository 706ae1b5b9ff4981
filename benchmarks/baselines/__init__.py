"""Plain PyTorch versions of the rules whose published code is not on PyPI.

They were written for this benchmark, so their ratios say less than a peer's do, and are no headline figures.
"""

NAME = "dense baseline"
