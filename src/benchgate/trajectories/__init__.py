"""What agents did, step by step: explained for people, and exported for training."""
