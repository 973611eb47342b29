"""Formats the endpoint usage that `plan` and `run` print: calls, tokens and dollars."""

from collections.abc import Iterator

from personascope.assets.core.dry_run import UsageEstimate
from personascope.assets.core.settings import EndpointSettings
from personascope.resources.storage.ledger import Ledger, Spend, format_dollars


def format_usage(estimates: list[tuple[EndpointSettings, UsageEstimate]], ledger: Ledger) -> Iterator[str]:
    """Format a dry run's usage as a table with a row for each endpoint, followed by its warnings."""
    if not estimates:
        return
    width = max(len(name) for name in ["endpoint", *(endpoint.name for endpoint, _ in estimates)])

    def format_row(name: str, *values: object) -> str:
        return f"{name:<{width}}" + "".join(f" {value:>11}" for value in values)

    def format_usage_row(name: str, usage: UsageEstimate, cost: tuple[float, float] | None) -> str:
        counts = (usage.calls, usage.cached_calls, usage.input_tokens, usage.output_tokens)
        return format_row(name, *counts, *(map(format_dollars, cost) if cost else ["unknown"] * 2))

    yield "\n" + format_row("endpoint", "calls", "cached", "tokens in", "tokens out", "about", "at most")
    total, costs = UsageEstimate(), [_estimate_cost(endpoint, usage) for endpoint, usage in estimates]
    for (endpoint, usage), cost in zip(estimates, costs, strict=True):
        total.add_usage(usage)
        yield format_usage_row(endpoint.name, usage, cost)
    expected_cost, max_cost = (sum(cost[index] for cost in costs if cost) for index in (0, 1))
    yield format_usage_row("total", total, (expected_cost, max_cost) if all(costs) else None)
    for endpoint, _ in estimates:
        key = f", with the key in ${endpoint.key_variable}" if endpoint.key_variable else ""
        yield f"Calls of {endpoint.name} go to {endpoint.url or 'AWS Bedrock'}{key}."
    if total.unknown_cells:
        yield f"The calls of {total.unknown_cells} cells are not counted: their inputs are not computed yet."
    if ledger.budget is not None:
        if unpriced := [endpoint.name for endpoint, usage in estimates if usage.calls and not endpoint.price]:
            yield f"With a budget, run will refuse the endpoints that have no 'price': {', '.join(unpriced)}."
        if ledger.get_total_spend() + expected_cost > ledger.budget:
            yield "The budget will probably stop this run before it ends."


def format_spend(ledger: Ledger) -> Iterator[str]:
    """Format the spend of all runs so far, including preflights and retries."""
    spends = ledger.get_spend_by_model().values()
    if spends or ledger.budget is not None:
        total = Spend(
            sum(s.calls for s in spends), ledger.get_total_spend(), sum(s.unpriced_calls for s in spends)
        )
        budget = "" if ledger.budget is None else f" The budget is {format_dollars(ledger.budget)}."
        yield f"Spent so far: {total}.{budget}"


def _estimate_cost(endpoint: EndpointSettings, usage: UsageEstimate) -> tuple[float, float] | None:
    """Return the expected and the maximum cost in dollars, or None if they are unknown."""
    if usage.unknown_cells or (usage.calls and not endpoint.price):
        return None
    if not endpoint.price:
        return 0.0, 0.0
    return (
        endpoint.price.compute_cost(usage.input_tokens, usage.output_tokens),
        endpoint.price.compute_cost(usage.max_input_tokens, usage.max_output_tokens),
    )
