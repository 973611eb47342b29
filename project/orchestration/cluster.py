"""Cluster mode: Dagster stores its history in PostgreSQL, and launches its runs on Celery workers."""

import os
from importlib.util import find_spec

from sqlalchemy import NullPool, create_engine

from personascope.resources.errors import UserError

# The URLs may contain passwords, so they stay in the environment.
BROKER_VARIABLE, POSTGRES_VARIABLE = "PERSONASCOPE_BROKER", "PERSONASCOPE_POSTGRES"
CLUSTER_SETTINGS = {
    "storage": {"postgres": {"postgres_url": {"env": POSTGRES_VARIABLE}}},
    "run_launcher": {
        "module": "dagster_celery.launcher",
        "class": "CeleryRunLauncher",
        "config": {"broker": {"env": BROKER_VARIABLE}, "backend": {"env": BROKER_VARIABLE}},
    },
    # Only the number of workers limits concurrency.
    "concurrency": {"runs": {"max_concurrent_runs": -1}},
}


def is_cluster_mode() -> bool:
    is_set = [bool(os.getenv(name)) for name in (BROKER_VARIABLE, POSTGRES_VARIABLE)]
    if any(is_set) and not all(is_set):
        raise UserError(f"Set both ${BROKER_VARIABLE} and ${POSTGRES_VARIABLE}, or neither.")
    if all(is_set) and not (find_spec("dagster_celery") and find_spec("dagster_postgres")):
        raise UserError("Cluster mode needs an extra: install personascope[cluster].")
    return all(is_set)


def check_database_connection() -> None:
    """Connect once, because Dagster would retry a wrong URL or password and then hide the cause."""
    create_engine(os.environ[POSTGRES_VARIABLE], poolclass=NullPool).connect().close()
