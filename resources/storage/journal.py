"""Append-only files of JSON records with checksums. A truncated or corrupt record is skipped."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any
from zlib import crc32

from .files import flush_file


class Journal:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._read_offset = 0

    def append_records(self, records: Iterable[Any]) -> None:
        """Append records. They survive a crash at once, and a power failure only after `flush`."""
        lines = (json.dumps(record).encode() for record in records)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab") as file:
            # The leading newline terminates any partial record from a killed writer.
            file.write(b"\n" + b"".join(b"%08x %s\n" % (crc32(line), line) for line in lines))

    def flush(self) -> None:
        if self.path.exists():
            flush_file(self.path)

    def read_new_records(self) -> Iterator[Any]:
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            file.seek(self._read_offset)
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._read_offset += len(line)
                checksum, _, record = line[:-1].partition(b" ")
                if record and checksum == b"%08x" % crc32(record):
                    yield json.loads(record)
