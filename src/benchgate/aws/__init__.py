"""What can be known and done about AWS without calling it. The calls are in `benchgate.infra.aws`."""
