"""The Harbor workload: score or compare routes on a benchmark's tasks."""
