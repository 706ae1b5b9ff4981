"""Formulas, written once: plain Python over a few named operations, run on tensors or traced for the kernels."""
