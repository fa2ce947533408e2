"""Trials of earlier runs that a spec asks for: found, checked, and copied into the run."""
