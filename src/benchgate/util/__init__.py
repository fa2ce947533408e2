"""Plumbing: files, JSON Lines, YAML, CSV, processes and secrets."""
