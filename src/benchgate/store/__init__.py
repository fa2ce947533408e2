"""Where runs and their limits are kept: a folder, or an S3 bucket."""
