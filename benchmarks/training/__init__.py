"""Measures that include a backward pass: the losses, the adapters, and whole training steps."""
