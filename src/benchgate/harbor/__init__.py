"""The Harbor client. Harbor is a program that we launch; it owns tasks, sandboxes, scoring and resume."""
