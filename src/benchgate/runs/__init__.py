"""What a run stores: its plan, its approvals, its folder and its events."""
