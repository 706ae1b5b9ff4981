"""A built-in scene with stand-in predictions, on which any preset can be tried without data or a model."""
