"""Search a run for secrets, and check that its records agree."""
