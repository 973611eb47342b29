"""Local models: the Dagster resource, chat templates and pinned revisions."""
