"""Jobs in and outcomes out, exactly once: the ledger, the scheduler and the commits."""
