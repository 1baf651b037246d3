import pytest
from hypothesis import given
from hypothesis import strategies as st

from toolhub.common.merging import MergeConflict, merge_documents

READ, WRITE, REFUND = ({"tools": [name]} for name in ("read", "write", "refund"))
VALUES = st.recursive(
    st.integers(0, 2) | st.sampled_from("xy"),
    lambda values: st.lists(values, max_size=3) | st.dictionaries(st.sampled_from(["a", "b", "id"]), values),
    max_leaves=8,
)
DOCUMENTS = st.dictionaries(st.sampled_from("abc"), VALUES)


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "expected"),
    [
        ([READ], [READ, WRITE], [READ, REFUND], [READ, REFUND, WRITE]),
        (None, [WRITE], [REFUND], [REFUND, WRITE]),
        ([READ], None, [READ, REFUND], [REFUND]),
        ([READ, WRITE], [WRITE], [READ], None),
        ([READ], [READ, WRITE], [READ, WRITE, REFUND], [READ, WRITE, REFUND]),
        ([READ, WRITE], [WRITE, READ], [READ, WRITE, REFUND], [WRITE, READ, REFUND]),
        (
            [READ],
            [READ | {"require": "a"}],
            [WRITE, READ | {"message": "b"}],
            [WRITE, READ | {"require": "a", "message": "b"}],
        ),
        (
            [{"id": "a", "x": 1}],
            [{"id": "a", "x": 2}],
            [{"id": "b", "x": 1}, {"id": "a", "x": 1}],
            [{"id": "b", "x": 1}, {"id": "a", "x": 2}],
        ),
        (["a", "b"], ["a", "b", "c"], ["b"], ["b", "c"]),
    ],
)
def test_merge_keeps_independent_list_edits(base, ours, theirs, expected):
    merged = merge_documents(*({"items": side} if side else {} for side in (base, ours, theirs)))
    assert (merged.document.get("items") or None, merged.conflicts) == (expected, [])


def test_merge_reports_conflicts_and_applies_choices():
    base = {"description": "old", "grants": [READ, WRITE]}
    ours = {"description": "ours", "grants": [READ]}
    theirs = {"description": "theirs", "grants": [READ, WRITE | {"require": "a"}]}
    assert merge_documents(base, ours, theirs) == (
        ours,
        [MergeConflict(("description",), "ours", "theirs"), MergeConflict(("grants", 1), None, theirs["grants"][1])],
    )
    assert merge_documents(base, ours, theirs, use_theirs={1}).document == theirs | {"description": "ours"}


@given(DOCUMENTS, DOCUMENTS)
def test_merge_with_one_edit_returns_that_edit(base, edited):
    for sides in ((base, edited), (edited, base), (edited, edited)):
        assert merge_documents(base, *sides) == (edited, [])


@given(DOCUMENTS, DOCUMENTS, DOCUMENTS)
def test_merge_conflicts_do_not_depend_on_choices(base, ours, theirs):
    conflicts = merge_documents(base, ours, theirs).conflicts
    assert merge_documents(base, ours, theirs, use_theirs=range(100)).conflicts == conflicts


@given(*[st.sets(st.integers(0, 9))] * 3)
def test_merge_applies_every_addition_and_removal(base, ours, theirs):
    merged = merge_documents(*({"items": sorted(side)} for side in (base, ours, theirs)))
    assert (sorted(merged.document["items"]), merged.conflicts) == (
        sorted((ours | theirs) - (base - (ours & theirs))),
        [],
    )
