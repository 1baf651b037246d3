import json

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from benchmarks.harness import Toolhub, wait_until
from tests.support.scenario import AgentClient, make_write_tool
from tests.support.service import MockResponse

TRACE_ID = "4bf92f3577b34da6a3ce929d0e0e4736"


def test_telemetry_traces_call_through_celery_without_payload(tmp_path, service):
    variables = {
        "OTEL_EXPORTER_OTLP_ENDPOINT": service.url,
        "OTEL_BSP_SCHEDULE_DELAY": "100",
        "TOOLHUB_LOG_LEVEL": "info",
    }
    service.set_responses("/v1/traces", MockResponse(b""))
    service.set_responses("/refunds", MockResponse({"order_id": "private-order"}, headers={"Link": "private-order"}))

    def collect_spans():
        exports = (ExportTraceServiceRequest.FromString(request.body) for request in service.get_requests("/v1/traces"))
        spans_by_name = {
            s.name: s
            for export in exports
            for r in export.resource_spans
            for scope in r.scope_spans
            for s in scope.spans
        }
        return len(spans_by_name) == 3 and spans_by_name

    with Toolhub(tmp_path / "data", **variables).run_server("--web-workers", "1") as toolhub:
        source = {"name": "shop", "base_url": service.url, "allow_private_network": True}
        roles, agents = [{"name": "r", "grants": [{"tools": ["*"]}]}], [{"name": "bot", "roles": ["r"]}]
        toolhub.apply_configuration(
            {"sources": [source], "tools": [make_write_tool()], "roles": roles, "agents": agents}
        )
        bot = AgentClient(toolhub.url, toolhub.create_key("bot"))
        reply = bot.call(
            "refund", {"order_id": "private-order"}, headers={"traceparent": f"00-{TRACE_ID}-00f067aa0ba902b7-01"}
        )
        spans_by_name = wait_until(collect_spans)
    entry_point, worker, upstream = (
        spans_by_name[name] for name in ("execute_tool refund", "process refund", "POST /refunds")
    )
    assert (entry_point.parent_span_id.hex(), worker.parent_span_id, upstream.parent_span_id) == (
        "00f067aa0ba902b7",
        entry_point.span_id,
        worker.span_id,
    )
    assert (
        service.get_requests("/refunds")[0].headers["traceparent"].startswith(f"00-{TRACE_ID}-{upstream.span_id.hex()}")
    )
    log = toolhub.log.read_text()
    [line] = [json.loads(line) for line in log.splitlines() if reply["id"] in line]
    assert (line["call_id"], line["status"], "private-order" in f"{log}{spans_by_name}") == (
        reply["id"],
        "success",
        False,
    )
