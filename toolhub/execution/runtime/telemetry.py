"""A log line and OpenTelemetry spans for each call. Neither contains a payload or adds overhead when disabled."""

import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module

from opentelemetry import trace
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from audit.records import CallMetadata
from toolhub.common.logs import current_call
from toolhub.execution.domain.call import CallContext

_LOGGED_FIELDS = ("agent", "tool", "door", "status", "error_code", "attempts", "duration_ms", "upstream_ms")
_IS_TRACING = any(map(os.environ.get, ("OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")))
_NO_SPAN = nullcontext()
_propagator, _tracer = TraceContextTextMapPropagator(), trace.get_tracer("toolhub")
logger = logging.getLogger("toolhub.calls")


def start_tracing() -> None:
    if _IS_TRACING:
        # The SDK is slow to load, and most installations never need it.
        import_module("toolhub.execution.runtime.trace_export").install_tracer_provider()


def log_finished_call(metadata: CallMetadata) -> None:
    if logger.isEnabledFor(logging.INFO):
        logger.info(
            "call finished",
            extra={"fields": {"call_id": metadata.id} | {name: getattr(metadata, name) for name in _LOGGED_FIELDS}},
        )


def trace_call(call: CallContext, *, on_worker: bool = False) -> AbstractContextManager[None]:
    if not call.is_inner:
        current_call.set(call.metadata.id)
    return _open_call_span(call, on_worker) if _IS_TRACING else _NO_SPAN


def trace_upstream_request(call: CallContext, headers: dict[str, str]) -> AbstractContextManager[None]:
    return _open_upstream_span(call, headers) if _IS_TRACING else _NO_SPAN


@contextmanager
def _open_call_span(call: CallContext, on_worker: bool) -> Iterator[None]:
    metadata, payload = call.record
    parent = (
        None
        if call.is_inner
        else _propagator.extract({"traceparent": payload.trace_parent or call.caller.trace_parent})
    )
    name, kind = ("process", trace.SpanKind.CONSUMER) if on_worker else ("execute_tool", trace.SpanKind.INTERNAL)
    with _tracer.start_as_current_span(
        name, parent, kind, record_exception=False, set_status_on_exception=False
    ) as span:
        if not on_worker:
            carrier: dict[str, str] = {}
            _propagator.inject(carrier)
            payload.trace_parent = carrier.get("traceparent", "")
        yield
        # An unresolved tool name is model-written text, which a span must not contain.
        tool = metadata.tool if metadata.version else "unknown"
        span.update_name(f"{name} {tool}")
        attributes = {
            "operation.name": "execute_tool",
            "tool.name": tool,
            "tool.call.id": metadata.id,
            "agent.name": metadata.agent,
        }
        span.set_attributes({f"gen_ai.{name}": value for name, value in attributes.items()})
        _set_span_error(span, metadata.error_code)


@contextmanager
def _open_upstream_span(call: CallContext, headers: dict[str, str]) -> Iterator[None]:
    spec = call.tool.spec
    name = spec.describe_route() or f"tools/call {spec.name}"
    with _tracer.start_as_current_span(
        name, kind=trace.SpanKind.CLIENT, record_exception=False, set_status_on_exception=False
    ) as span:
        _propagator.inject(headers)
        yield
        attempt = call.payload.attempts[-1]
        span.set_attributes(
            {"toolhub.source": spec.source} | ({"http.response.status_code": attempt.status} if attempt.status else {})
        )
        _set_span_error(
            span, "no_reply" if attempt.error else str(attempt.status) if (attempt.status or 0) >= 400 else ""
        )


def _set_span_error(span: trace.Span, error_type: str) -> None:
    if error_type:
        span.set_attribute("error.type", str(error_type))
        span.set_status(trace.StatusCode.ERROR)
