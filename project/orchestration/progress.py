"""The progress lines of a run, for the terminal and for Dagster's log. They need no Dagster import."""

from collections import Counter, defaultdict
from collections.abc import Iterator

from personascope.assets.core.executor import CellOutcome


def format_progress(outcomes: list[CellOutcome]) -> Iterator[str]:
    """Describe the cells that were computed and those that failed. All `outcomes` belong to one asset."""
    if computed := [o.stored.metadata for o in outcomes if o.stored and o.status == "computed"]:
        call_count, cached_call_count, load_count = (
            sum(metadata.get(name, 0) for metadata in computed)
            for name in ("calls", "cached_calls", "model_loads")
        )
        # Cells that call endpoints run concurrently, so their durations cannot be summed.
        seconds = max(m["started"] + m["seconds"] for m in computed) - min(m["started"] for m in computed)
        parts = [f"computed {len(computed)} in {seconds:.1f} s"]
        if call_count or cached_call_count:
            parts.append(f"{call_count} model calls, {cached_call_count} from the cache")
        if load_count:
            parts.append(f"weights loaded {load_count}x")
        yield f"{outcomes[0].cell.asset.name}: {'; '.join(parts)}"
    # An unavailable model fails each of its cells with the same error, which is printed once.
    failures: dict[tuple[object, str], list[CellOutcome]] = defaultdict(list)
    for outcome in sorted((o for o in outcomes if o.status == "failed"), key=lambda o: repr(o.cell)):
        model = outcome.cell.key.get(outcome.cell.asset.model_axis or "")
        failures[model, str(outcome.error)].append(outcome)
    for first, *others in failures.values():
        yield f"FAILED {first.message}" + (f" ({len(others)} more cells failed alike.)" if others else "")


def format_status_counts(outcomes: list[CellOutcome]) -> str:
    counts = Counter(outcome.status for outcome in outcomes)
    return f"computed {counts['computed']}, reused {counts['reused']}, failed {counts['failed']}"
