"""Prefect's server, pauses, blocks, deployments, schedules and notifications."""
