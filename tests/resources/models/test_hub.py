"""Failures of the Hub and of transformers reach the user as messages."""

import json

import httpx2
import huggingface_hub
import pytest

from personascope import UserError
from personascope.resources.engine.calls import EngineError
from personascope.resources.engine.engine import Engine
from personascope.resources.models.hub import download_file


def test_invalid_repository_id_is_a_user_error():
    with pytest.raises(UserError, match=r"config.json from the Hub model a--b@main.*HFValidationError"):
        download_file("a--b", "config.json", revision=None)


def test_dropped_connection_is_a_user_error(monkeypatch):
    def drop_connection(*arguments, **options):
        raise httpx2.RemoteProtocolError("Server disconnected")

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", drop_connection)
    with pytest.raises(UserError, match=r"a/b@v1.*Server disconnected"):
        download_file("a/b", "config.json", revision="v1")


def test_invalid_model_config_is_reported_with_its_directory_and_field(study_directory, save_tiny):
    config_file = save_tiny(study_directory.path / "tiny") / "config.json"
    config_file.write_text(json.dumps(json.loads(config_file.read_text()) | {"hidden_size": "wide"}))
    options = dict.fromkeys(["revision", "memory_gb", "cache_dir"])
    with pytest.raises(EngineError, match=r"(?s)Cannot load .*tiny.*hidden_size"):
        Engine.load(str(config_file.parent), dtype="float32", device="cpu", **options)
    result = study_directory.write("models: {m: {id: tiny}}\nprobe:").run(
        "--select", "activations", fails=True
    )
    assert f"cannot load {config_file.parent}." in result.output and "hidden_size" in result.output
