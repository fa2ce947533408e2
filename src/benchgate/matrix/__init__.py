"""The matrix workload: benchmarks of questions, put to many cells under one plan."""
