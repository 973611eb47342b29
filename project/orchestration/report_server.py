"""Serves the report beside the UI, because a browser does not follow a link from a web page to a file."""

import os
import subprocess
import sys
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread

URL_VARIABLE = "PERSONASCOPE_REPORT_URL"


def start_report_server(host: str, directory: Path) -> str:
    """Start the server and return its URL. It exits with this process, even after an `exec`."""
    read_descriptor, write_descriptor = os.pipe()
    os.set_inheritable(write_descriptor, True)
    command = [sys.executable, "-m", __name__, host, str(directory)]
    server = subprocess.Popen(
        command, stdin=read_descriptor, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
    )
    assert server.stdout is not None
    return f"http://{host}:{server.stdout.readline().strip()}/"


def _serve_directory(host: str, directory: str) -> None:
    server = ThreadingHTTPServer((host, 0), partial(SimpleHTTPRequestHandler, directory=directory))
    Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    _serve_directory(*sys.argv[1:])
