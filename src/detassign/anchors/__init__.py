"""Anchor shapes from data, and a head that takes any shapes."""
