"""Tasks and scripted models with which everything runs for nothing."""
