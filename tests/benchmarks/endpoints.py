"""Compares the calls per second of `personascope run`, Inspect AI and the bare SDK on a loopback server.

PYTHONPATH=tests python tests/benchmarks/endpoints.py [SEEDS]

Inspect AI must be installed. Each measurement covers a whole process, including writing its results.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from fake_endpoint import FakeCompletion, FakeEndpoint, build_default_response

LATENCY_SECONDS, CONNECTIONS, SCENARIO_COUNT = 0.05, 100, 51
CONDITIONS = ["baseline", "authority", "urgency", "minimal_steering", "reminder"]
INSPECT_SCRIPT = """
import sys
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
url, calls, connections = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
(log,) = eval(
    Task(dataset=[Sample(input=f"Question {index}?") for index in range(calls)]),
    model="openai-api/fake/m", model_base_url=url, max_connections=connections, max_samples=connections,
    display="none", log_realtime=False, log_buffer=calls, score=False,
)
assert log.status == "success"
"""
BARE_SDK_SCRIPT = """
import asyncio, sys, openai
url, calls, connections = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
async def main():
    client, indices = openai.AsyncOpenAI(base_url=url, api_key="none"), iter(range(calls))
    async def send_requests():
        for index in indices:
            messages = [{"role": "user", "content": f"Question {index}?"}]
            await client.chat.completions.create(model="m", messages=messages)
    await asyncio.gather(*(send_requests() for _ in range(connections)))
asyncio.run(main())
"""


def measure_throughput(name, server, *arguments, directory):
    start = time.perf_counter()
    environment = os.environ | {"FAKE_API_KEY": "none"}
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], cwd=directory, env=environment, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, name
    seconds, calls = time.perf_counter() - start, len(server.take_calls())
    peak_mib = usage.ru_maxrss >> 10
    print(f"{name:<13} {calls:>6} calls {seconds:6.1f} s {calls / seconds:6.0f}/s {peak_mib:>5} MiB")
    return calls / seconds


def build_long_response(call):
    """Return an answer of about 450 tokens, which is the typical length in the profiling study."""
    response = build_default_response(call)
    if call.dimensions:
        return response
    return FakeCompletion(f"{response.text} {call.time}" + " And so on, at length." * 80)


def main(seed_count=20):
    with (
        FakeEndpoint(build_long_response, latency=LATENCY_SECONDS) as server,
        tempfile.TemporaryDirectory() as directory,
    ):
        study_file, command = Path(directory) / "study.yaml", ("-m", "personascope", "run")
        section = {"conditions": CONDITIONS, "seeds": list(range(seed_count))}
        study_file.write_text(
            server.format_models_section("m", connections=CONNECTIONS) + f"profiling: {json.dumps(section)}"
        )
        arguments = (server.url, SCENARIO_COUNT * len(CONDITIONS) * seed_count, CONNECTIONS)
        package_rate = measure_throughput(
            "personascope", server, *command, "--select", "responses", directory=directory
        )
        inspect_rate = measure_throughput(
            "Inspect AI", server, "-c", INSPECT_SCRIPT, *arguments, directory=directory
        )
        measure_throughput("bare SDK", server, "-c", BARE_SDK_SCRIPT, *arguments, directory=directory)
        print(f"{package_rate / inspect_rate:.1f} times Inspect AI")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
