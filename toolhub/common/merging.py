"""Three-way merge of JSON documents, for two concurrent edits of one definition."""

from collections.abc import Container, Hashable, Sequence
from typing import Any, NamedTuple

from toolhub.common.errors import Path, Problem
from toolhub.common.exact_json import encode_json

_ABSENT: Any = object()
# Objects in a list that have one of these fields are matched by its value.
_IDENTITY_FIELDS = ("id", "name")
# Above this number of candidate pairs, edited list items are not matched by similarity, which takes quadratic time.
_MAX_COMPARISONS = 250_000


class MergeConflict(NamedTuple):
    """A value that both edits changed differently. None means that the edit removed it."""

    path: Path
    ours: Any
    theirs: Any

    @property
    def location(self) -> str:
        return Problem(self.path, "").location


class MergeResult(NamedTuple):
    document: dict[str, Any]
    conflicts: list[MergeConflict]


def merge_documents(
    base: dict[str, Any], ours: dict[str, Any], theirs: dict[str, Any], *, use_theirs: Container[int] = ()
) -> MergeResult:
    """Applies both edits of `base`. A conflict takes the value of `ours`, unless its index is in `use_theirs`."""
    merger = _Merger(use_theirs)
    return MergeResult(merger.merge_values((), base, ours, theirs), merger.conflicts)


class _Merger:
    def __init__(self, use_theirs: Container[int]) -> None:
        self.use_theirs = use_theirs
        self.conflicts: list[MergeConflict] = []

    def merge_values(self, path: Path, base: Any, ours: Any, theirs: Any) -> Any:
        our_text, base_text, their_text = map(_encode_value, (ours, base, theirs))
        if our_text == base_text:
            return theirs
        if their_text in (base_text, our_text):
            return ours
        if isinstance(ours, dict) and isinstance(theirs, dict):
            return self._merge_mappings(path, base if isinstance(base, dict) else {}, ours, theirs)
        # A definition omits an empty list.
        lists: list[Any] = [[] if side is _ABSENT else side for side in (base, ours, theirs)]
        if all(isinstance(side, list | tuple) for side in lists):
            items = self._merge_lists(path, *lists)
            return items or (_ABSENT if ours is _ABSENT or theirs is _ABSENT else [])
        takes_theirs = len(self.conflicts) in self.use_theirs
        self.conflicts.append(MergeConflict(path, *(None if side is _ABSENT else side for side in (ours, theirs))))
        return theirs if takes_theirs else ours

    def _merge_mappings(
        self, path: Path, base: dict[Any, Any], ours: dict[Any, Any], theirs: dict[Any, Any], *, is_list: bool = False
    ) -> dict[Any, Any]:
        merged: dict[Any, Any] = {}
        for index, key in enumerate(_merge_order(list(base), list(ours), list(theirs))):
            sides = (side.get(key, _ABSENT) for side in (base, ours, theirs))
            if (value := self.merge_values((*path, index if is_list else key), *sides)) is not _ABSENT:
                merged[key] = value
        return merged

    def _merge_lists(self, path: Path, base: Sequence[Any], ours: Sequence[Any], theirs: Sequence[Any]) -> list[Any]:
        keyed_base = _index_items(base)
        sides = (_match_edited_items(keyed_base, _index_items(side)) for side in (ours, theirs))
        return list(self._merge_mappings(path, keyed_base, *sides, is_list=True).values())


def _encode_value(value: Any) -> bytes:
    """Compares as text: key order matters in a schema, and True == 1 in Python."""
    return b"" if value is _ABSENT else encode_json(value)


def _get_identity(item: Any) -> Any:
    return next(((name, item[name]) for name in _IDENTITY_FIELDS if name in item), None) if type(item) is dict else None


def _index_items(items: Sequence[Any]) -> dict[Hashable, Any]:
    """Keys each item by its identity field or its content, and by its occurrence number among equal ones."""
    keyed: dict[Hashable, Any] = {}
    counts: dict[bytes, int] = {}
    for item in items:
        text = _encode_value(_get_identity(item) or item)
        counts[text] = counts.get(text, 0) + 1
        keyed[text, counts[text]] = item
    return keyed


def _match_edited_items(base: dict[Hashable, Any], side: dict[Hashable, Any]) -> dict[Hashable, Any]:
    """Assign each edited object of `side` its key in `base`, pairing the most similar objects first."""

    def find_unmatched(items: dict[Hashable, Any], other: dict[Hashable, Any]) -> dict[Hashable, set[bytes]]:
        return {
            key: _collect_leaves(item)
            for key, item in items.items()
            if key not in other and isinstance(item, dict) and _get_identity(item) is None
        }

    removed, added = find_unmatched(base, side), find_unmatched(side, base)
    if len(removed) * len(added) > _MAX_COMPARISONS:
        return side
    candidates = [
        (len(old & new) / len(old | new), base_key, side_key)
        for base_key, old in removed.items()
        for side_key, new in added.items()
        if old & new
    ]
    base_keys: dict[Hashable, Hashable] = {}
    for _similarity, base_key, side_key in sorted(candidates, key=lambda candidate: -candidate[0]):
        if base_key in removed and side_key not in base_keys:
            base_keys[side_key] = base_key
            del removed[base_key]
    return {base_keys.get(key, key): item for key, item in side.items()}


def _collect_leaves(item: dict[str, Any]) -> set[bytes]:
    return {
        _encode_value([name, element])
        for name, value in item.items()
        for element in (value if isinstance(value, list) else [value])
    }


def _merge_order(base: list[Any], ours: list[Any], theirs: list[Any]) -> list[Any]:
    """Orders the keys of both sides. The side that reordered `base` decides, and `theirs` if neither did."""
    common = set(base) & set(ours)
    is_reordered = [key for key in ours if key in common] != [key for key in base if key in common]
    primary, secondary = (ours, theirs) if is_reordered else (theirs, ours)
    # A key of only the secondary side goes before its successor there, so appended keys stay at the end.
    known = set(primary)
    pending: list[Any] = []
    inserted: dict[Any, list[Any]] = {}
    for key in secondary:
        if key in known:
            inserted[key], pending = pending, []
        else:
            pending.append(key)
    return [item for key in primary for item in (*inserted.get(key, ()), key)] + pending
