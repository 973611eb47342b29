"""Dagster's SQLite event log, with connections that stay open between events.

Dagster creates an engine and a connection for each event, which was most of the overhead of a cell. The
files are the same, so the UI reads them with Dagster's own class.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import dagster as dg
import sqlalchemy
from dagster._core.storage.event_log import SqliteEventLogStorage

INDEX = "index"


class PersistentEventLog(SqliteEventLogStorage):
    def __init__(self, base_dir: str, inst_data: Any = None) -> None:
        self._engines: dict[str, sqlalchemy.Engine] = {}
        super().__init__(base_dir, inst_data)

    @classmethod
    def from_config_value(cls, inst_data: Any, config_value: Mapping[str, Any]) -> Self:
        return cls(inst_data=inst_data, **config_value)

    def index_connection(self) -> Any:
        return self.run_connection(INDEX)

    @contextmanager
    def run_connection(self, run_id: str | None = None) -> Iterator[sqlalchemy.Connection]:
        shard = str(run_id)
        if shard not in self._initialized_dbs:
            # Dagster creates a database when it first connects to it.
            with super().run_connection(shard):
                pass
        with self._db_lock, self._get_engine(shard).begin() as connection:
            # A power failure may then lose the last events, which the next run records again.
            connection.exec_driver_sql("PRAGMA synchronous = NORMAL")
            yield connection

    def _get_engine(self, shard: str) -> sqlalchemy.Engine:
        """Keep the engines of the index and of the latest run. The caller must hold `_db_lock`."""
        if shard not in self._engines:
            for previous_shard in self._engines.keys() - {INDEX}:
                self._engines.pop(previous_shard).dispose()
            url = self.conn_string_for_shard(shard)
            self._engines[shard] = sqlalchemy.create_engine(url, connect_args={"timeout": 60})
        return self._engines[shard]

    def dispose(self) -> None:
        while self._engines:
            self._engines.popitem()[1].dispose()
        super().dispose()


@contextmanager
def use_persistent_connections(instance: dg.DagsterInstance) -> Iterator[dg.DagsterInstance]:
    """Yield the same instance with a `PersistentEventLog`, for a process that records many events."""
    event_log = instance.event_log_storage
    if type(event_log) is not SqliteEventLogStorage:
        yield instance
        return
    config = {"base_dir": str(Path(event_log.path_for_shard(INDEX)).parent)}
    storage = {
        "event_log_storage": {"module": __name__, "class": PersistentEventLog.__name__, "config": config}
    }
    with dg.DagsterInstance.local_temp(instance.root_directory, overrides=storage) as persistent_instance:
        yield persistent_instance
