import time

from audit.argument_index import CONSUMER, backfill_next_batch, compute_term
from audit.consumers import get_position
from audit.models import ArgumentValue, Position
from benchmarks.harness import wait_until
from tests.support.history import build_call_record, drain_consumers, make_unique_name, store_records
from toolhub.common.exact_json import decode_json


def store_calls(name, literals):
    records = store_records(
        build_call_record(time.time(), "tool", arguments={name: decode_json(literal)}) for literal in literals
    )
    return {record.metadata.id: literal for record, literal in zip(records, literals, strict=True)}


def search_literals(scenario, calls, text):
    results = (
        scenario.get_user_client("anna").get("/calls", params={"argument": text}).raise_for_status().json()["results"]
    )
    return {calls[call["id"]] for call in results}


def test_number_matches_by_value_in_any_spelling(scenario):
    name = make_unique_name("amount")
    groups = [
        {"0.1", '"0.10"', '"1e-1"'},
        {"100", "100.0", '"100.00"', '"1e2"'},
        {"1e22", "10000000000000000000000"},
        {"99999999999999.99", '"99999999999999.990"'},
        {"99999999999999.98"},
        {"7"},
        {'"007"'},
    ]
    calls = store_calls(name, [literal for group in groups for literal in group])
    for _stage in ("before indexing", "after indexing"):
        for group in groups:
            for literal in group:
                assert search_literals(scenario, calls, f"{name}={literal.strip('"')}") == group
        drain_consumers()


def test_all_argument_values_are_indexed(scenario):
    name = make_unique_name("ids")
    calls = store_calls(name, [str(list(range(500)))])
    drain_consumers()
    assert len(search_literals(scenario, calls, f"{name}=499")) == 1


def test_previous_release_terms_match_and_are_backfilled(scenario):
    name, many = make_unique_name("amount"), str(list(range(200, 300)))
    calls = store_calls(name, ["0.1", "1e22", '"0.10"', many])
    drain_consumers()
    ArgumentValue.objects.filter(name=compute_term(name)).delete()
    for call_id, text in zip(calls, ["0.1", "1e22", "0.10", "200"], strict=True):
        ArgumentValue.objects.create(value=compute_term(text), name=compute_term(name), call_id=call_id)
    assert search_literals(scenario, calls, f"{name}=0.10") == {"0.1", '"0.10"'}
    assert search_literals(scenario, calls, f"{name}={10**22}") == {"1e22"}

    Position.objects.filter(follower__startswith="arguments backfill").delete()
    wait_until(lambda: not backfill_next_batch() and get_position("arguments backfill") >= get_position(CONSUMER))
    assert search_literals(scenario, calls, f"{name}=299") == {many}
    assert search_literals(scenario, calls, f"{name}=0.1") == {"0.1", '"0.10"'}
