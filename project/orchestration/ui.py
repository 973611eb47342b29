"""`personascope ui` and `worker`: they start Dagster's programs on the instance that `run` writes to."""

import os
import socket
import sys
from typing import NoReturn

from personascope.resources.errors import UserError

from ..pipeline import STUDY_VARIABLE, Pipeline
from .cluster import BROKER_VARIABLE, POSTGRES_VARIABLE, is_cluster_mode
from .instance import get_dagster_home, open_instance
from .report_server import URL_VARIABLE, start_report_server
from .schedule import SCHEDULE_VARIABLE, build_schedule
from .staleness import HOST, PORT_VARIABLE


def serve_ui(pipeline: Pipeline, port: int, *, schedule: bool) -> NoReturn:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        raise UserError(
            f"The UI cannot listen on port {port} ({os.strerror(error.errno or 0)}). Set --port."
        ) from None
    # This reports an invalid cron expression as a message, instead of a page that fails to load.
    build_schedule(pipeline)
    location = ["--module-name", "personascope.definitions", "--attribute", "defs"]
    variables = {PORT_VARIABLE: str(port), SCHEDULE_VARIABLE: "on" if schedule else ""}
    variables[URL_VARIABLE] = start_report_server(HOST, pipeline.store.report)
    print(f"Starting the UI at http://{HOST}:{port}. Ctrl-C stops it.", flush=True)
    _exec_module(["dagster", "dev", "--host", HOST, "--port", str(port), *location], pipeline, variables)


def run_worker(pipeline: Pipeline) -> NoReturn:
    if not is_cluster_mode():
        raise UserError(f"A worker needs ${BROKER_VARIABLE} and ${POSTGRES_VARIABLE}.")
    # A process for each run rereads the study file and frees the GPU. A busy worker reserves no runs.
    options = ["--concurrency=1", "--max-tasks-per-child=1", "--disable-prefetch", "--loglevel=INFO"]
    # On the command line, other users could read the broker's password.
    variables = dict.fromkeys(["CELERY_BROKER_URL", "CELERY_RESULT_BACKEND"], os.environ[BROKER_VARIABLE])
    name = f"--hostname={os.getpid()}@%h"
    _exec_module(["celery", "--app=dagster_celery.app", "worker", name, *options], pipeline, variables)


def _exec_module(arguments: list[str], pipeline: Pipeline, variables: dict[str, str]) -> NoReturn:
    with open_instance(pipeline.store):
        variables["DAGSTER_HOME"] = str(get_dagster_home(pipeline.store))
    if pipeline.file:
        variables[STUDY_VARIABLE] = str(pipeline.file)
    os.execve(sys.executable, [sys.executable, "-m", *arguments], os.environ | variables)
