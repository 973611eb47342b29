"""Pins each model's revision and dtype in the results directory at its first use."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from safetensors.numpy import save_file

from ..engine.calls import ADAPTER_CONFIG, ADAPTER_WEIGHTS
from ..errors import UserError
from ..storage.files import hash_file_stats, hash_input_file, hash_json, read_json, write_json
from ..storage.serialization import PINNED_DTYPES, PINNED_REVISIONS, serialize_hub_source
from .hub import download_file

# The files that transformers and peft read. Optimizer states and READMEs do not affect results.
MODEL_SUFFIXES = {".safetensors", ".json", ".jinja", ".model", ".txt", ".tiktoken"}
# In an exported study, this file holds the hash of a model directory whose weights were omitted.
PLACEHOLDER_FILE = "stand-in.json"


@dataclass(frozen=True)
class Source:
    """The location of a model or adapter: a local directory, or a repository on the Hub."""

    location: Path | str
    revision: str | None = None

    @property
    def name(self) -> str:
        return serialize_hub_source(str(self.location), self.revision)


@dataclass(frozen=True)
class PinnedSource:
    """A source at a fixed `version`: a commit on the Hub, or the hash of a directory's content."""

    location: Path | str
    version: str

    @property
    def revision(self) -> str | None:
        return None if isinstance(self.location, Path) else self.version

    @property
    def identity(self) -> str:
        """The string that enters fingerprints. It has no local path, so a model directory can be moved."""
        if isinstance(self.location, Path):
            return self.version
        return serialize_hub_source(self.location, self.version)


class Pins:
    """The pins in `models.json`. A lookup needs no network, but pinning may download a config file."""

    def __init__(self, results_directory: Path) -> None:
        self.file = results_directory / "models.json"
        # A corrupt file must not lose the pins, because pinning again would follow a branch that has moved.
        self._backup_file = results_directory / ".models.json"
        self._hashes_directory = results_directory / "digests"

    def find_source(self, source: Source) -> PinnedSource | None:
        if isinstance(source.location, Path):
            return PinnedSource(source.location, self._hash_directory(source.location))
        commit = self._read_pins()[PINNED_REVISIONS].get(source.name)
        return None if commit is None else PinnedSource(source.location, commit)

    def pin_source(self, source: Source, *, config_file: str, cache_dir: str | None) -> PinnedSource:
        if isinstance(source.location, Path) and (source.location / PLACEHOLDER_FILE).exists():
            raise UserError(
                f"{source.location} is a placeholder without weights. Replace it with the model's directory."
            )
        if pinned := self.find_source(source):
            return pinned
        commit = self._save_pin(
            PINNED_REVISIONS, source.name, lambda: _resolve_commit(source, config_file, cache_dir)
        )
        return PinnedSource(source.location, commit)

    def find_dtype(self, weights: PinnedSource) -> str | None:
        return self._read_pins()[PINNED_DTYPES].get(weights.identity)

    def pin_dtype(self, weights: PinnedSource, choose_value: Callable[[], str]) -> str:
        return self.find_dtype(weights) or self._save_pin(PINNED_DTYPES, weights.identity, choose_value)

    def write_placeholder(self, directory: Path, destination: Path) -> None:
        """Write a directory that has the same identity as the model or adapter, but no weights."""
        write_json(destination / PLACEHOLDER_FILE, self._hash_directory(directory))
        for name in ("config.json", ADAPTER_CONFIG):
            # The original config may contain the path that the model was loaded from.
            if (directory / name).exists():
                write_json(destination / name, {"stand_in": True})
        if (directory / ADAPTER_WEIGHTS).exists():
            save_file({}, destination / ADAPTER_WEIGHTS)

    def _read_pins(self) -> dict[str, dict[str, str]]:
        pins = (read_json(self.file) or read_json(self._backup_file)) if self.file.exists() else None
        return {PINNED_REVISIONS: {}, PINNED_DTYPES: {}} | (pins or {})

    def _save_pin(self, section: str, name: str, choose_value: Callable[[], str]) -> str:
        """Pin the chosen value and return it. If another process has pinned one first, return that."""
        value = choose_value()
        with FileLock(self.file.with_suffix(".lock")):
            pins = self._read_pins()
            pinned_value = pins[section].setdefault(name, value)
            write_json(self._backup_file, pins)
            write_json(self.file, pins)
        return pinned_value

    def _hash_directory(self, directory: Path) -> str:
        if content_hash := read_json(directory / PLACEHOLDER_FILE):
            return content_hash
        files = sorted(
            path for path in directory.iterdir() if path.suffix in MODEL_SUFFIXES and path.is_file()
        )
        # Weights take minutes to hash, so the hash is cached until a file changes.
        hash_path = self._hashes_directory / hash_file_stats(files)
        if (content_hash := read_json(hash_path)) is None:
            content_hash = hash_json({path.name: hash_input_file(path) for path in files})
            write_json(hash_path, content_hash)
        return content_hash


def _resolve_commit(source: Source, config_file: str, cache_dir: str | None) -> str:
    """Return the revision's commit. The download also checks the repository's type and access rights."""
    path = download_file(str(source.location), config_file, revision=source.revision, cache_dir=cache_dir)
    return path.parent.name
