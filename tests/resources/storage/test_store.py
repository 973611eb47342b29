import pytest

from personascope import UserError
from personascope.resources.storage.serialization import FingerprintInputs
from personascope.resources.storage.store import Store

FINGERPRINT_INPUTS = FingerprintInputs("example", version=1, key={})


def commit_text(store, text):
    with store.create_staging_directory() as staging_directory:
        (staging_directory / "result").write_text(text)
        return store.commit_cell(staging_directory, FINGERPRINT_INPUTS, [], {})


def test_interrupted_cell_leaves_no_files(tmp_path):
    store = Store(tmp_path)
    with pytest.raises(KeyboardInterrupt), store.create_staging_directory() as staging_directory:
        (staging_directory / "result").write_text("half")
        raise KeyboardInterrupt
    assert store.find_cell(FINGERPRINT_INPUTS) is None
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_second_commit_returns_the_first_cell(tmp_path):
    first, second = (commit_text(Store(tmp_path), text) for text in ("first", "second"))
    assert first == second
    assert second.verify_file("result").read_text() == "first"


def test_corrupt_file_is_rejected(tmp_path):
    cell = commit_text(Store(tmp_path), "1.0")
    (cell.directory / "result").write_text("7.0")
    with pytest.raises(UserError, match="corrupt"):
        cell.verify_file("result")


def test_cell_is_rehashed_only_after_modification(tmp_path, monkeypatch):
    store = Store(tmp_path)
    cell = commit_text(store, "1.0")
    with monkeypatch.context() as patch:
        patch.delattr("personascope.resources.storage.store.hash_file")
        assert store.find_cell(FINGERPRINT_INPUTS) == cell
    (cell.directory / "result").write_text("1.0")
    assert store.find_cell(FINGERPRINT_INPUTS) == cell
    (cell.directory / "result").write_text("7.00")
    assert store.find_cell(FINGERPRINT_INPUTS) is None
    assert commit_text(store, "1.0") == store.find_cell(FINGERPRINT_INPUTS) == cell


def test_later_format_version_is_rejected(tmp_path):
    Store(tmp_path).initialize_directory()
    format_file = tmp_path / "format.json"
    format_file.write_text(format_file.read_text().replace("1", "99"))
    with pytest.raises(UserError, match="has format 99"):
        Store(tmp_path)
