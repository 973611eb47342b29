"""Models behind an API: the official SDKs under one layer for retries, concurrency, caching and cost."""
