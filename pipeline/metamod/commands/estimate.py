"""Prints a dry run's planned requests by model."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import chain

from metamod.report.columns import Column, DollarColumn
from metamod.report.tables import Table
from metamod.settings.cost import CostSettings
from metamod.settings.dry_run import PlannedRequest, PlannedRequests

_COLUMNS = (
    Column("model", "model"),
    Column("requests", "requests", ",d"),
    Column("input tokens", "input_tokens", ",d"),
    Column("output tokens", "output_tokens", ",d"),
    DollarColumn("input cost", "input_cost", "f"),
    DollarColumn("output cost", "output_cost", "f"),
    DollarColumn("cost", "cost", "f"),
)


def print_estimate(title: str, planned_requests: PlannedRequests, settings: CostSettings) -> None:
    requests = list(chain.from_iterable(planned_requests.values()))
    if not requests:
        return
    requests_by_model = defaultdict(list)
    for request in requests:
        requests_by_model[request.model].append(request)
    total = _sum_requests(requests)
    rows = [{"model": model, **_sum_requests(members)} for model, members in requests_by_model.items()]
    notes = []
    if settings.limit is not None and total.get("cost", 0) > settings.limit:
        notes.append(f"This exceeds cost.limit={settings.limit:g}, so the command would probably stop early.")
    Table.from_rows(title, [*rows, {"model": "total", **total}], _COLUMNS, notes).print()


def _sum_requests(requests: Sequence[PlannedRequest]) -> dict[str, float]:
    """Return the counts, and the costs if every request has a price."""
    counts = {
        "requests": len(requests),
        "input_tokens": sum(request.input_tokens for request in requests),
        "output_tokens": sum(request.output_tokens for request in requests),
    }
    if any(request.price is None for request in requests):
        return dict(counts)
    input_cost = sum(request.price.compute_cost(request.input_tokens, 0) for request in requests if request.price)
    output_cost = sum(request.price.compute_cost(0, request.output_tokens) for request in requests if request.price)
    return {**counts, "input_cost": input_cost, "output_cost": output_cost, "cost": input_cost + output_cost}
