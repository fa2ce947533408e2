"""What is known of each language: how to install a project's dependencies, and how to run some tests."""
