"""Audit, share and submit a run without leaking a key or overclaiming."""
