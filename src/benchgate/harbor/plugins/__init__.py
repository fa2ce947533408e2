"""Modules that Harbor loads, from this folder on its PYTHONPATH. They import nothing of benchgate."""
