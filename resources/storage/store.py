"""The results directory: cells stored by fingerprint, and a manifest of the current ones."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from uuid import uuid4

import polars as pl
from filelock import FileLock

from ..errors import UserError
from . import serialization
from .attempts import Attempts
from .files import flush_file, hash_file, hash_file_stats, hash_json, read_json, write_atomically, write_json
from .ledger import Ledger
from .locks import hold_liveness_lock, is_stale_lock
from .serialization import STORED_CELL, FingerprintInputs, hash_cell_content

FORMAT_VERSION = 1
RECORD_FILE = "cell.json"
TABLE_FILE = "table.parquet"
TENSORS_FILE = "tensors.safetensors"
FIGURE_FILE = "figure.png"
REPORT_FILE = "index.html"
# Holds the hash of the file stats at the time when a cell's files last matched their checksums.
VERIFIED_FILE = ".checked"
# The names of cells and of staging directories. Anything else under `cells/` or `drafts/` is the user's.
HASH_PATTERN = "[0-9a-f]" * 32
# `plan` and Dagster's own commands create these before the first run writes `format.json`.
CREATED_BEFORE_FORMAT = {"digests", "dagster", "dagster-cluster"}


@dataclass(frozen=True)
class StoredCell:
    """A cell on disk. Downstream cells depend only on `content_hash`, which covers its files and caveats."""

    directory: Path
    fingerprint_inputs: FingerprintInputs
    content_hash: str
    files: dict[str, str]
    caveats: list[str]
    metadata: dict[str, Any]

    @classmethod
    def from_directory(cls, directory: Path) -> "StoredCell":
        fields = STORED_CELL.deserialize(read_json(directory / RECORD_FILE))
        fields["fingerprint_inputs"] = FingerprintInputs.from_stored(fields["fingerprint_inputs"])
        return cls(directory, **fields)

    def to_stored(self) -> dict[str, Any]:
        stored_inputs: Any = self.fingerprint_inputs.to_stored()
        return STORED_CELL.serialize(replace(self, fingerprint_inputs=stored_inputs))

    @property
    def fingerprint(self) -> str:
        return self.directory.name

    def verify_file(self, name: str) -> Path:
        path = self.directory / name
        if not path.is_file() or hash_file(path) != self.files[name]:
            (self.directory / VERIFIED_FILE).unlink(missing_ok=True)
            raise UserError(f"{path} is corrupt. The next run recomputes it.")
        return path

    def load_table(self) -> pl.DataFrame:
        return pl.read_parquet(self.verify_file(TABLE_FILE), glob=False)


class Store:
    def __init__(self, root: Path, budget: float | None = None) -> None:
        self.root = root
        self.calls = root / "calls"
        self.cells = root / "cells"
        self.locks = root / "locks"
        self.ledger = Ledger(root, budget)
        self.figures = root / "figures"
        self.report = root / "report"
        self._staging_root = root / "drafts"
        self._studies_directory = root / "studies"
        self._format_file = root / "format.json"
        self._validate_format()

    def _validate_format(self) -> None:
        """Reject a directory of a later release, or a non-empty one that personascope did not create."""
        # Listed before the format is read, since a concurrent first run writes `format.json` first.
        entries = {path.name for path in self.root.glob("[!.]*")} - CREATED_BEFORE_FORMAT
        version = self._read_format_version()
        if version is None and entries and not self.list_cell_directories():
            raise UserError(
                f"{self.root} contains '{min(entries)}' and has no valid format.json, so personascope "
                "did not create it. Rename that directory, or move the study file to another one."
            )
        if version not in (None, FORMAT_VERSION):
            raise UserError(
                f"{self.root} has format {version}, and this release reads format {FORMAT_VERSION}. "
                "Upgrade personascope."
            )

    def _read_format_version(self) -> int | None:
        return serialization.deserialize_format_version(read_json(self._format_file))

    def initialize_directory(self) -> None:
        """Write `format.json`, and delete the staging directories of crashed processes."""
        self._validate_format()
        if self._read_format_version() is None:
            write_json(self._format_file, serialization.serialize_format_version(FORMAT_VERSION))
        for lock in filter(is_stale_lock, self._staging_root.glob(f"{HASH_PATTERN}.lock")):
            shutil.rmtree(lock.with_suffix(""), ignore_errors=True)
            lock.unlink(missing_ok=True)

    def register_study_file(self, study_file: Path) -> None:
        self._studies_directory.mkdir(exist_ok=True)
        (self._studies_directory / study_file.name).touch()

    def list_study_files(self) -> list[Path]:
        """List the study files that have used this store and still exist."""
        files = (self.root.parent / marker.name for marker in sorted(self._studies_directory.glob("*")))
        return [file for file in files if file.is_file()]

    def find_cell(self, fingerprint_inputs: FingerprintInputs) -> StoredCell | None:
        """Return None if the cell is missing or corrupt."""
        return _load_valid_cell(self.cells / fingerprint_inputs.asset_name / fingerprint_inputs.fingerprint)

    def get_attempts(self, asset: str, key: Mapping[str, Any]) -> Attempts:
        return Attempts(self.root, hash_json([asset, key]))

    @contextmanager
    def create_staging_directory(self) -> Iterator[Path]:
        """Yield a temporary directory for a cell's files, which nothing reads before `commit_cell`."""
        directory = self._staging_root / uuid4().hex
        with hold_liveness_lock(directory.with_suffix(".lock")):
            directory.mkdir()
            try:
                yield directory
            finally:
                shutil.rmtree(directory, ignore_errors=True)

    def commit_cell(
        self,
        staging_directory: Path,
        fingerprint_inputs: FingerprintInputs,
        caveats: list[str],
        metadata: dict[str, Any],
    ) -> StoredCell:
        """Move `staging_directory` into the store atomically. The caller must hold the cell's lock.

        An existing cell with valid checksums is returned unchanged, because another process may have read it.
        """
        if stored := self.find_cell(fingerprint_inputs):
            return stored
        files = {path.name: hash_file(path) for path in sorted(staging_directory.iterdir())}
        for name in files:
            flush_file(staging_directory / name)
        directory = self.cells / fingerprint_inputs.asset_name / fingerprint_inputs.fingerprint
        cell = StoredCell(
            directory, fingerprint_inputs, hash_cell_content(files, caveats), files, caveats, metadata
        )
        write_json(staging_directory / RECORD_FILE, cell.to_stored())
        _mark_verified(staging_directory, _hash_cell_stats(staging_directory, files))
        _replace_cell_files(staging_directory, directory)
        return StoredCell.from_directory(directory)

    def list_cell_directories(self) -> list[Path]:
        return sorted(record.parent for record in self.cells.glob(f"*/{HASH_PATTERN}/{RECORD_FILE}"))

    def find_manifest_entry(self, asset: str, key: Mapping[str, Any]) -> tuple[str, str] | None:
        """Return the cell's fingerprint and the asset's version at the last materialization of `key`."""
        return serialization.deserialize_manifest_entry(read_json(self._get_manifest_path(asset, key)))

    def find_latest_cell(self, asset: str, key: Mapping[str, Any]) -> StoredCell | None:
        entry = self.find_manifest_entry(asset, key)
        return _load_valid_cell(self.cells / asset / entry[0]) if entry else None

    def mark_current(self, cell: StoredCell, version: str) -> None:
        asset, key = cell.fingerprint_inputs.asset_name, cell.fingerprint_inputs.key
        if self.find_manifest_entry(asset, key) != (cell.fingerprint, version):
            entry = serialization.serialize_manifest_entry(cell.fingerprint, version)
            write_json(self._get_manifest_path(asset, key), entry)
        if FIGURE_FILE in cell.files:
            self.publish_figure(asset, cell)
        if REPORT_FILE in cell.files:
            self.publish_report(cell)

    def publish_report(self, cell: StoredCell | None) -> None:
        """Copy the report to `report/`. If `cell` is None, delete the outdated report."""
        with FileLock(self.locks / "report"):
            if cell is None:
                delete_cell_files(self.report)
                return
            is_published = read_json(self.report / RECORD_FILE) == read_json(cell.directory / RECORD_FILE)
            if is_published and all((self.report / name).exists() for name in cell.files):
                return
            with self.create_staging_directory() as staging_directory:
                for name in (*cell.files, RECORD_FILE):
                    shutil.copyfile(cell.directory / name, staging_directory / name)
                _replace_cell_files(staging_directory, self.report)

    def publish_figure(self, asset: str, cell: StoredCell | None) -> None:
        """Copy the asset's figure to `figures/`. If `cell` is None, delete the outdated figure."""
        for name in (FIGURE_FILE, FIGURE_FILE.replace(".png", ".pdf")):
            path = self.figures / name.replace("figure", asset)
            if cell and name in cell.files:
                write_atomically(path, cell.verify_file(name).read_bytes())
            else:
                path.unlink(missing_ok=True)

    def list_figure_assets(self) -> set[str]:
        return {path.parent.parent.name for path in self.cells.glob(f"*/{HASH_PATTERN}/{FIGURE_FILE}")}

    def _get_manifest_path(self, asset: str, key: Mapping[str, Any]) -> Path:
        return self.root / "current" / asset / hash_json(key)


def list_cell_files(directory: Path) -> list[Path]:
    """List the files in a cell's or the report's directory that personascope wrote, with the record last."""
    if not (directory / RECORD_FILE).exists():
        return []
    recorded_names = serialization.deserialize_file_names(read_json(directory / RECORD_FILE))
    # A report's index must not outlive a corrupt record, or it would look current.
    names = {*(recorded_names or [REPORT_FILE]), RECORD_FILE, VERIFIED_FILE}
    return sorted((path for path in directory.glob("*") if path.name in names), key=_is_record)


def delete_cell_files(directory: Path) -> None:
    """Delete the files that personascope wrote, and then `directory` unless it has any others."""
    for path in list_cell_files(directory):
        path.unlink(missing_ok=True)
    with suppress(OSError):
        directory.rmdir()


def _replace_cell_files(source: Path, destination: Path) -> None:
    """Rename `source` atomically. If `destination` has a user's files, move the files one by one instead.

    A user's file that would be overwritten is renamed to `NAME.kept-HASH`.
    """
    delete_cell_files(destination)
    if not destination.exists():
        destination.parent.mkdir(parents=True, exist_ok=True)
        source.rename(destination)
        return
    for path in sorted(source.iterdir(), key=_is_record):
        target = destination / path.name
        if target.is_file() and (content_hash := hash_file(target)) != hash_file(path):
            target.rename(destination / f"{path.name}.kept-{content_hash[:8]}")
        shutil.move(path, target)


def _is_record(path: Path) -> bool:
    return path.name == RECORD_FILE


def _load_valid_cell(directory: Path) -> StoredCell | None:
    """Return the cell if its checksums match. To keep `plan` fast, only modified cells are hashed."""
    try:
        cell = StoredCell.from_directory(directory)
        if read_json(directory / VERIFIED_FILE) != (stats_hash := _hash_cell_stats(directory, cell.files)):
            files = {name: hash_file(directory / name) for name in cell.files}
            actual = cell.fingerprint_inputs.fingerprint, files, hash_cell_content(files, cell.caveats)
            if actual != (cell.fingerprint, cell.files, cell.content_hash):
                return None
            _mark_verified(directory, stats_hash)
    except (KeyError, TypeError, FileNotFoundError):
        return None
    return cell


def _hash_cell_stats(directory: Path, files: Mapping[str, str]) -> str:
    return hash_file_stats(directory / name for name in (RECORD_FILE, *files))


def _mark_verified(directory: Path, stats_hash: str) -> None:
    # A store that is full or read-only remains readable, but its files are then hashed on every read.
    with suppress(OSError):
        (directory / VERIFIED_FILE).write_text(f'"{stats_hash}"')
