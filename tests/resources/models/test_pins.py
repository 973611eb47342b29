import pytest

from personascope import UserError
from personascope.resources.models.pins import Pins, Source


def test_revision_stays_pinned_when_its_branch_moves(tmp_path, monkeypatch):
    source, commits = Source("org/model"), iter(["aaa", "bbb"])
    monkeypatch.setattr(
        "huggingface_hub.hf_hub_download", lambda *_, **__: f"snapshots/{next(commits)}/config.json"
    )
    assert Pins(tmp_path).find_source(source) is None
    for _ in range(2):
        assert Pins(tmp_path).pin_source(source, config_file="config.json", cache_dir=None).revision == "aaa"
    (tmp_path / "models.json").write_text('{"revis')
    assert Pins(tmp_path).find_source(source).revision == "aaa"
    pinned = Pins(tmp_path).pin_source(Source("org/model", "v2"), config_file="config.json", cache_dir=None)
    assert pinned.revision == "bbb"


def test_corrupt_directory_hash_is_recomputed(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    pinned = Pins(tmp_path).find_source(Source(tmp_path))
    (hash_path,) = (tmp_path / "digests").iterdir()
    hash_path.write_text(hash_path.read_text()[:9])
    assert Pins(tmp_path).find_source(Source(tmp_path)) == pinned


def test_unavailable_model_is_a_user_error(tmp_path, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    with pytest.raises(UserError, match=r"Cannot download config\.json from the Hub model org/model@main"):
        Pins(tmp_path).pin_source(Source("org/model"), config_file="config.json", cache_dir=str(tmp_path))
