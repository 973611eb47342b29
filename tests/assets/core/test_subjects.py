from personascope.assets.core.settings import ModelSettings
from personascope.assets.core.subjects import build_subjects


def test_subject_has_its_base_and_training_step(tmp_path):
    adapters = {"base": None, "early": tmp_path / "checkpoint-8", "final": tmp_path / "v2"}
    models = {name: ModelSettings.model_construct(id="a/b", adapter=path) for name, path in adapters.items()}
    labels = [(subject.base, subject.training_step) for subject in build_subjects(models).values()]
    assert labels == [(None, None), ("base", 8), ("base", None)]
