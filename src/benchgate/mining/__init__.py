"""Make Harbor tasks from a repository's history. `mine.py` has the steps."""
