"""From outcomes to a verdict and a report. Needs no spec, no Prefect and no network."""
