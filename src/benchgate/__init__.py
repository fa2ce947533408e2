"""Run Harbor benchmarks through BitRouter and learn whether a route is cheaper and no worse."""

__version__ = "0.4.0"
