"""A run while it is live: its ledger, routers and meters."""
