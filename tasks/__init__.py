"""One thin Prefect task for each stage, and the gate between the stages that read and those that act."""
