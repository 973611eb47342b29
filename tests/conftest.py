import os
import shutil
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from threading import Thread

import pytest
from fake_endpoint import FakeEndpoint
from hypothesis import settings
from manual import write_tiny_hub
from studies import SMALL_MODEL_ID, StudyDirectory, build_tiny_tokenizer, get_shared_data_path
from tiny_models import build_tiny_model

from personascope.presets import write_preset
from personascope.presets.public_data import DOWNLOADS, MIRROR_VARIABLE

# Test workers inherit this limit. Without it, each would use every core and slow down the others.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated_environment(monkeypatch):
    monkeypatch.delenv("PERSONASCOPE_STUDY", raising=False)
    monkeypatch.delenv("DAGSTER_HOME", raising=False)
    # Without these, boto3 would look for credentials beyond this machine.
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "dummy")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "dummy")


@pytest.fixture
def server():
    with FakeEndpoint() as fake:
        yield fake


@pytest.fixture
def mirror_files(tmp_path, monkeypatch):
    """The paths that a loopback mirror of GitHub serves, by the name of the data file made from them."""
    root = tmp_path / "server"
    files = {name: [root / path for path in paths] for name, (_, paths) in DOWNLOADS.items()}
    for paths in files.values():
        for path in paths:
            path.parent.mkdir(parents=True, exist_ok=True)
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=root)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv(MIRROR_VARIABLE, f"http://127.0.0.1:{server.server_port}")
        yield files
        server.shutdown()


@pytest.fixture
def published_scores(mirror_files, tmp_path):
    (commit,) = (tmp_path / "server/nosterb/behavioral-profiling").iterdir()
    assert commit.name in get_shared_data_path("profiling/SOURCES.md").read_text()
    shutil.rmtree(commit)
    commit.symlink_to(get_shared_data_path("profiling/as-published"))


@pytest.fixture(scope="session")
def tiny_hub(tmp_path_factory):
    """The environment variables that make a new process load a tiny model for each Hub id in the manual."""
    return write_tiny_hub(tmp_path_factory.mktemp("hub"))


@pytest.fixture
def study_directory(tmp_path):
    return StudyDirectory(tmp_path)


@pytest.fixture(scope="session")
def save_tiny():
    tokenizer = build_tiny_tokenizer()

    def save_model(path, architecture="llama", seed=0, tokenizer=tokenizer):
        build_tiny_model(architecture, vocab_size=len(tokenizer), seed=seed).save_pretrained(path)
        tokenizer.save_pretrained(path)
        return path

    return save_model


@pytest.fixture(scope="session")
def first_run(tmp_path_factory, save_tiny):
    """The quick preset, shortened and on a tiny random model, run once. Tests must not change it."""
    directory = StudyDirectory(tmp_path_factory.mktemp("quick"))
    write_preset("quick", directory.path)
    save_tiny(directory.path / "tiny")
    text = (
        directory.file.read_text().replace(SMALL_MODEL_ID, "tiny").replace("max_tokens: 64", "max_tokens: 6")
    )
    directory.write(text.replace("  heads:\n", "  heads:\n    reader: small\n    window: 32\n"))
    directory.edit("study.yaml", "  max_tokens: 24\n", "  max_tokens: 6\n  null_probes: 4\n")
    probe_line_counts = {
        "facts.csv": 41,
        "transfer.jsonl": 24,
        "controls.jsonl": 30,
        "statements.csv": 6,
        "identities.csv": 11,
    }
    for name, line_count in {
        **probe_line_counts,
        "questions.jsonl": 12,
        "training_rationales.jsonl": 32,
    }.items():
        file = directory.path / "data" / name
        file.write_text("".join(file.read_text().splitlines(keepends=True)[:line_count]))
    return directory, directory.run()


@pytest.fixture
def finished_study(first_run, tmp_path):
    """A copy of that study with its results, to edit."""
    return StudyDirectory(shutil.copytree(first_run[0].path, tmp_path / "copy"))
