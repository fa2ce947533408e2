"""The only way to a paid model: a relay that writes each call to the ledger before it leaves."""
