"""The UI, a browser, Redis and PostgreSQL, each started on loopback and stopped again."""

import os
import re
import shutil
import signal
import socket
import subprocess
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from api_studies import COMMAND
from dagster import DagsterInstance
from dagster_graphql import DagsterGraphQLClient
from faults import wait_until
from playwright.sync_api import expect, sync_playwright

from personascope.orchestration.instance import open_instance
from personascope.resources.storage.store import Store

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
BROWSER_ARGUMENTS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
]
TIMEOUT_SECONDS = 180
# Debian keeps PostgreSQL's programs off PATH.
INITDB = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=shutil.which("initdb"))


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as client:
        return client.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def start_process(command, port=None, **options):
    """Start `command` in a new process group and wait for `port`. The group is killed on exit."""
    with subprocess.Popen(command, start_new_session=True, **options) as process:
        try:
            wait_until(lambda: port is None or is_listening(port) or process.poll() is not None)
            yield process
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(20)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


@contextmanager
def start_ui(study_directory, *options):
    port = find_free_port()
    with start_process([*COMMAND, "ui", "--port", str(port), *options], port, cwd=study_directory.path):
        yield port


@contextmanager
def open_browser_page(port):
    url = f"http://127.0.0.1:{port}"
    expect.set_options(timeout=TIMEOUT_SECONDS * 1000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=BROWSER, args=BROWSER_ARGUMENTS)
        page = browser.new_page(base_url=url, viewport={"width": 1600, "height": 1000})
        page.set_default_timeout(TIMEOUT_SECONDS * 1000)
        page.route(lambda address: not address.startswith(url), lambda route: route.abort())
        page.add_init_script("localStorage.setItem('communityNux', '1')")
        yield page
        browser.close()


@contextmanager
def start_redis():
    port = find_free_port()
    with start_process(["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""], port):
        yield f"redis://127.0.0.1:{port}/0"


@contextmanager
def start_postgres():
    port, bin_directory = find_free_port(), Path(INITDB).parent
    with TemporaryDirectory() as data_directory:
        # PostgreSQL refuses to run as root.
        options = {"cwd": data_directory, "user": "nobody" if os.geteuid() == 0 else None}
        shutil.chown(data_directory, options["user"] or os.geteuid())
        subprocess.run(
            [INITDB, "-D", data_directory, "-U", "dagster", "-A", "trust", "--no-sync"], check=True, **options
        )
        address = ["-h", "127.0.0.1", "-p", str(port)]
        with start_process(
            [bin_directory / "postgres", "-D", data_directory, "-F", "-k", "", *address], port, **options
        ):
            wait_until(lambda: subprocess.run([bin_directory / "pg_isready", "-q", *address]).returncode == 0)
            yield f"postgresql://dagster@127.0.0.1:{port}/postgres"


@dataclass
class Cluster:
    instance: DagsterInstance
    port: int

    def launch_backfill(self):
        return DagsterGraphQLClient("127.0.0.1", self.port).submit_job_execution("backfill")

    def wait_for_runs(self, *run_ids):
        wait_until(lambda: all(self.instance.get_run_by_id(run_id).is_finished for run_id in run_ids), 600)
        return list(map(self.instance.get_run_by_id, run_ids))

    def kill_worker(self, run_id):
        log = " ".join(event.message for event in self.instance.all_logs(run_id))
        os.killpg(os.getpgid(int(re.search(r"pid: (\d+)", log)[1])), signal.SIGKILL)


@contextmanager
def start_cluster(study_directory):
    worker = [*COMMAND, "worker", str(study_directory.file)]
    with (
        start_redis() as broker,
        start_postgres() as database,
        patch.dict(os.environ, PERSONASCOPE_BROKER=broker, PERSONASCOPE_POSTGRES=database),
        open_instance(Store(study_directory.path / "results")) as instance,
        start_process(worker),
        start_process(worker),
        start_ui(study_directory) as port,
    ):
        yield Cluster(instance, port)
