from django.db import connection
from django.test.utils import CaptureQueriesContext

from registry.health import record_source_health
from registry.models import SourceStatus
from tests.support.history import make_unique_name


def test_health_update_uses_one_query_and_keeps_last_error(scenario):
    name, states = make_unique_name("source"), []
    scenario.apply_config(sources=[scenario.build_source(name=name)])
    for error in ("", "Down.", ""):
        with CaptureQueriesContext(connection) as queries:
            record_source_health(name, error)
        status = SourceStatus.objects.get(source__name=name)
        states.append((len(queries), status.is_down, status.last_error))

    assert states == [(1, False, ""), (1, True, "Down."), (1, False, "Down.")]
