"""What the commands and the API do with a spec or with results of any workload, without Prefect."""
