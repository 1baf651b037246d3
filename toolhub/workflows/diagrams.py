"""Computes a top-to-bottom layout of a workflow graph, for a template to render."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

from registry.graphs import Step, sort_steps

WIDTH, HEIGHT, GAP_X, GAP_Y = 190, 52, 24, 36


class DiagramNode(NamedTuple):
    step: Step
    x: int
    y: int
    state: str
    call_id: Any


def build_diagram(steps: list[Step], states: Mapping[str, str], call_ids: Mapping[str, Any]) -> dict[str, Any]:
    rows: dict[int, list[Step]] = defaultdict(list)
    depths: dict[str, int] = {}
    ancestors: dict[str, set[str]] = {}
    for step in sort_steps(steps):
        depths[step.id] = max((depths[name] + 1 for name in step.needs), default=0)
        ancestors[step.id] = step.needs.union(*(ancestors[name] for name in step.needs))
        rows[depths[step.id]].append(step)
    width = max(map(len, rows.values()), default=1) * (WIDTH + GAP_X)
    boxes = {
        step.id: DiagramNode(
            step,
            (width - len(row) * (WIDTH + GAP_X) + GAP_X) // 2 + column * (WIDTH + GAP_X),
            depth * (HEIGHT + GAP_Y) + 2,
            states.get(step.id, ""),
            call_ids.get(step.id),
        )
        for depth, row in rows.items()
        for column, step in enumerate(row)
    }
    # Omit transitive edges, which would only cross the others.
    lines = [
        _build_edge_path(boxes[name], box)
        for box in boxes.values()
        for name in sorted(box.step.needs.difference(*(ancestors[other] for other in box.step.needs)))
    ]
    return {
        "boxes": list(boxes.values()),
        "lines": lines,
        "width": width,
        "height": len(rows) * (HEIGHT + GAP_Y) - GAP_Y + 4,
    }


def _build_edge_path(start: DiagramNode, end: DiagramNode) -> str:
    x1, y1, x2 = start.x + WIDTH // 2, start.y + HEIGHT, end.x + WIDTH // 2
    return f"M{x1} {y1} C{x1} {end.y - 4} {x2} {end.y - GAP_Y + 4} {x2} {end.y} m-4 -6 l4 6 l4 -6"
