"""What benchgate needs around it: a Prefect server, and blocks."""
