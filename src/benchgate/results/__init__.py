"""Outcomes, cost joins, statistics and decisions. Needs no spec, no Prefect and no network."""
