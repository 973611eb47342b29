"""The record of what a study has spent, and the budget that applies to all of its processes."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from uuid import uuid4

from filelock import FileLock

from ..errors import UserError
from .journal import Journal
from .serialization import LEDGER_ENTRY, LedgerEntry

# How long to wait for another process's calls to settle, if their reservations fill the budget.
SETTLEMENT_WAIT_SECONDS = 2
POLL_SECONDS = 0.05
MAX_BUFFERED_ENTRIES = 32


@dataclass
class Spend:
    """A model's total. `dollars` counts an unsettled call at its maximum cost, and omits `unpriced_calls`."""

    calls: int = 0
    dollars: float = 0.0
    unpriced_calls: int = 0

    def __str__(self) -> str:
        priced = f"{format_dollars(self.dollars)} on {self.calls - self.unpriced_calls} calls"
        unpriced = f"an unknown amount on {self.unpriced_calls} calls that had no price"
        if not self.unpriced_calls:
            return priced
        return unpriced if self.unpriced_calls == self.calls else f"{priced}, and {unpriced}"


def format_dollars(amount: float) -> str:
    return f"${amount:.4f}" if 0 < amount < 1 else f"${abs(amount):,.2f}"


class Ledger:
    """Records each call twice: a reservation at its maximum cost, and a settlement at its actual cost."""

    def __init__(self, results_directory: Path, budget: float | None) -> None:
        self.budget = budget
        self.file = results_directory / "ledger.journal"
        self._journal = Journal(self.file)
        self._lock = FileLock(results_directory / "ledger.lock", thread_local=False, poll_interval=0.002)
        self._spend_by_model: dict[str, Spend] = {}
        self._unsettled_dollars: dict[str, float] = {}
        self._in_flight_count = 0
        self._settled_count = 0
        # Only a reservation under a budget is written at once. Buffering the rest saves 10% of a call's time.
        self._buffer: list[LedgerEntry] = []

    def get_spend_by_model(self) -> dict[str, Spend]:
        for record in self._journal.read_new_records():
            entry = LedgerEntry(**LEDGER_ENTRY.deserialize(record))
            spend = self._spend_by_model.setdefault(entry.model_id, Spend())
            if entry.is_settled:
                spend.dollars -= self._unsettled_dollars.pop(entry.call_id, 0.0)
            else:
                self._unsettled_dollars[entry.call_id] = entry.dollars or 0.0
                spend.calls += 1
                spend.unpriced_calls += entry.dollars is None
            spend.dollars += entry.dollars or 0.0
        return self._spend_by_model

    def get_total_spend(self) -> float:
        return sum(spend.dollars for spend in self.get_spend_by_model().values())

    @asynccontextmanager
    async def reserve_cost(
        self, model_id: str, max_cost: float | None, raise_if_cancelled: Callable[[], None]
    ) -> AsyncIterator[LedgerEntry]:
        """Reserve `max_cost` for one call, and yield its settlement, whose `dollars` the caller corrects.

        `raise_if_cancelled` is called while the reservation waits for the budget.
        """
        reservation = LedgerEntry(uuid4().hex, model_id, max_cost)
        if self.budget is None:
            self._buffer.append(reservation)
        else:
            await self._reserve_within_budget(reservation, self.budget, raise_if_cancelled)
        settlement = replace(reservation, is_settled=True)
        self._in_flight_count += 1
        try:
            yield settlement
        finally:
            self._in_flight_count -= 1
            self._settled_count += 1
            self._buffer.append(settlement)
            if not self._in_flight_count or len(self._buffer) >= MAX_BUFFERED_ENTRIES:
                with self._lock:
                    self._write_entries()

    def flush(self) -> None:
        self._journal.flush()

    def _write_entries(self, *entries: LedgerEntry) -> None:
        if self._buffer or entries:
            self._journal.append_records([entry.to_stored() for entry in (*self._buffer, *entries)])
            self._buffer.clear()

    async def _reserve_within_budget(
        self, reservation: LedgerEntry, budget: float, raise_if_cancelled: Callable[[], None]
    ) -> None:
        max_cost, previous_total = reservation.dollars, None
        if max_cost is None:
            raise UserError(
                f"'budget' is {budget:g}, but the model '{reservation.model_id}' has no 'price'. Set "
                "`price: {input: ..., output: ...}` in dollars per million tokens, or 0 for a free endpoint."
            )
        while True:
            raise_if_cancelled()
            with self._lock:
                if not max_cost or self.get_total_spend() + max_cost <= budget:
                    return self._write_entries(reservation)
                self._write_entries()
                if (total := self.get_total_spend()) + max_cost <= budget:
                    return self._write_entries(reservation)
            if self._in_flight_count:
                settled_count = self._settled_count
                while self._settled_count == settled_count:
                    await asyncio.sleep(POLL_SECONDS)
            elif self._unsettled_dollars and previous_total != total:
                previous_total = total
                await asyncio.sleep(SETTLEMENT_WAIT_SECONDS)
            else:
                raise UserError(
                    f"The budget of ${budget:g} is reached: ${total:.4f} is spent or reserved, and a call "
                    f"may cost ${max_cost:.4f}. Raise 'budget' and run again. Completed calls are cached."
                )
