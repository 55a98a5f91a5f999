"""One ledger from all batches: duplicates, copied calls, prices, outcomes and filters."""
