"""Exact profiles, and the backends through which a profile answers a prompt under the meter."""
