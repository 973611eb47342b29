"""The results directory: stored cells, the call cache, the ledger and locks."""
