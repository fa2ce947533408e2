"""The problem-reductions Top50 benchmark. Its checkout owns prompts, limits and harness; we only drive it."""
