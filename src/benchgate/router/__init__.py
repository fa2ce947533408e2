"""BitRouter: its configs, what they can reach, running it, and reading its records."""
