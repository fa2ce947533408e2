"""What the runs of all workloads share: their interface, status, resume plan and ending."""
