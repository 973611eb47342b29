import json

import numpy as np
import pytest
from safetensors.numpy import save

from personascope import UserError
from personascope.pipeline import open_pipeline

WEIGHTS = save({"lora": np.ones(1000)})
MODELS = "models:\n  run: {id: org/model, adapters: saved}\n  base: {id: org/model}\n"


def write_adapter(study_directory, name, weights=WEIGHTS, config=b'{"r": 1}'):
    (directory := study_directory.path / "saved" / name).mkdir(parents=True, exist_ok=True)
    (directory / "adapter_model.safetensors").write_bytes(weights)
    (directory / "adapter_config.json").write_bytes(config)


def get_probed_adapters(study_directory):
    graph = open_pipeline(study_directory.file).graph
    cells = graph.get_cells(graph.get_asset("activations"))
    return {cell.key["model"]: getattr(cell.model.settings.adapter, "name", None) for cell in cells}


def test_each_finished_adapter_is_a_model(study_directory):
    for name in ("step-1000", "step-200", "my try|2", "tmp-step-5", ".step-6"):
        write_adapter(study_directory, name)
    write_adapter(study_directory, "cut-weights", weights=WEIGHTS[:-8])
    write_adapter(study_directory, "cut-config", config=b'{"r"')
    (study_directory.path / "saved" / "logs").mkdir()
    expected = {"run-my-try-2": "my try|2", "run-step-200": "step-200", "run-step-1000": "step-1000"}
    assert json.dumps(get_probed_adapters(study_directory.write(MODELS + "probe:"))) == json.dumps(
        expected | {"base": None}
    )
    assert get_probed_adapters(study_directory.write(MODELS + "probe: {models: [run]}")) == expected
    assert get_probed_adapters(
        study_directory.write(MODELS + "probe: {models: [base, run-step-200]}")
    ).keys() == {
        "base",
        "run-step-200",
    }
    write_adapter(study_directory, "cut-weights")
    assert "run-cut-weights" in get_probed_adapters(study_directory.write(MODELS + "probe:"))


@pytest.mark.parametrize(
    ("adapters", "text", "message"),
    [
        (None, "probe:", "2:24: in models.run.adapters: there is no directory"),
        ([], "probe: {models: [run]}", "the directory of 'run' has no finished adapter yet"),
        (["a"], "  run-a: {id: x}\nprobe:", "'run-a' is already the name of a model"),
        (["a b", "a-b"], "probe:", "would both be named 'run-a-b'"),
    ],
)
def test_invalid_watched_entry_names_its_cause(study_directory, adapters, text, message):
    if adapters is not None:
        (study_directory.path / "saved").mkdir()
        for name in adapters:
            write_adapter(study_directory, name)
    with pytest.raises(UserError, match=message):
        open_pipeline(study_directory.write(MODELS + text).file)
