"""The runtime returns times as datetime and timedelta, but accepts a `dyn` one only as a protobuf message."""

from datetime import datetime, timedelta
from typing import Any

from cel_expr_python import cel
from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp


def convert_times(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: convert_times(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(convert_times, value))
    if isinstance(value, datetime):
        (timestamp := Timestamp()).FromDatetime(value)
        return timestamp
    if isinstance(value, timedelta):
        (duration := Duration()).FromTimedelta(value)
        return duration
    return value


def run_expression(expression: cel.Expression, variables: dict[str, Any]) -> cel.Value:
    """Convert `variables` only if the runtime rejects a time in them, because most have none."""
    result = expression.eval(data=variables)
    if result.type() == cel.Type.ERROR and "': datetime." in result.value():
        return expression.eval(data=convert_times(variables))
    return result
