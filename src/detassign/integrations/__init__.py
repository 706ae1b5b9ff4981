"""Adapters for training frameworks. Each is a module with `patch` and `unpatch`, and alone imports its host."""
