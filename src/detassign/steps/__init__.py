"""The steps that rules are written in: where to look, how to select, how to settle disputes.

A rule's recipe is traced once, on a symbolic `Scene`. What it leaves there is a plan, which any backend can run.
"""
