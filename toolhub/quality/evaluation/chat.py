"""One conversation with a language model, through an OpenAI-compatible or an Anthropic endpoint."""

import time
from typing import Any

import msgspec
from django.utils.translation import gettext as _

from toolhub.common.errors import Invalid, ToolhubError
from toolhub.common.strict_json import escape_unstorable
from toolhub.execution.domain.snapshot import Snapshot
from toolhub.gateway.tool_lists import get_guidance
from toolhub.gateway.vendors.base import ToolCall, ToolResult
from toolhub.gateway.vendors.registry import CHAT_FORMATS
from toolhub.quality.specs import ModelSpec
from toolhub.upstreams.blocking import post_json
from toolhub.upstreams.outcomes import NoResponseError, UpstreamResponse

_RETRY_DELAYS_S = (0.5, 2)
_TIMEOUT_S = 60
_MAX_TOKENS = 4096
# Anthropic reports cache reads and cache writes separately from input_tokens.
_INPUT_TOKEN_FIELDS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


class EndpointFailed(ToolhubError):
    pass


class Chat:
    def __init__(self, snapshot: Snapshot, model: ModelSpec, tools: list[dict[str, Any]], request: str) -> None:
        self._source, self._model, self._vendor = snapshot.sources[model.source], model, CHAT_FORMATS[model.format]
        self._messages: list[Any] = [{"role": "user", "content": request}]
        definitions = list(map(self._vendor.build_tool_definition, tools))
        self._body = {"model": model.model} | ({"tools": definitions} if tools else {})
        self.input_tokens = self.output_tokens = 0
        self.text = ""

    @property
    def cost(self) -> float:
        return (self.input_tokens * self._model.input_price + self.output_tokens * self._model.output_price) / 1e6

    def fetch_tool_calls(self) -> list[ToolCall]:
        data = self._request_with_retries()
        try:
            message, stop_reason = self._vendor.parse_chat_response(data)
            calls, content, usage = (
                self._vendor.parse_tool_calls(message),
                message.get("content") or "",
                data.get("usage") or {},
            )
            self.text = content if isinstance(content, str) else " ".join(part.get("text", "") for part in content)
            self.input_tokens += int(
                usage.get("prompt_tokens") or sum(usage.get(name) or 0 for name in _INPUT_TOKEN_FIELDS)
            )
            self.output_tokens += int(usage.get("completion_tokens") or usage.get("output_tokens") or 0)
        except LookupError, TypeError, ValueError, AttributeError, Invalid:
            raise EndpointFailed(
                _("Its reply is not a message in the {format} format.").format(format=self._model.format)
            ) from None
        if self._vendor.is_truncated(stop_reason):
            # A truncated response may omit tool calls, so it cannot be scored.
            raise EndpointFailed(
                _("Its reply was cut off, with the stop reason {reason}. It may have up to {limit} tokens.").format(
                    reason=escape_unstorable(str(stop_reason)[:100]), limit=_MAX_TOKENS
                )
            )
        self._messages.append(_replace_malformed_arguments(message))
        return calls

    def append_tool_results(self, results: list[tuple[ToolCall, str, bool]]) -> None:
        """Append `results` to the conversation. Each is a tuple of (call, content, is_error)."""
        self._messages += self._vendor.build_result_messages(list(map(ToolResult._make, results)))

    def _request_with_retries(self) -> Any:
        for delay_s in (*_RETRY_DELAYS_S, None):
            try:
                response = self._send_request()
            except NoResponseError as error:
                message, is_retryable = str(error), error.transient and not error.timed_out
            else:
                if response.verdict == "ok":
                    return response.data
                message = self._describe_error(response)
                is_retryable, delay_s = (
                    response.verdict in ("busy", "failed")
                    or (response.verdict == "unauthorized" and bool(self._source.endpoint.references)),
                    delay_s and min(response.retry_after_s or delay_s, 20),
                )
            if delay_s is None or not is_retryable:
                break
            time.sleep(delay_s)
        raise EndpointFailed(message)

    def _describe_error(self, response: UpstreamResponse) -> str:
        message = _("The service answered with status {status}.").format(status=response.status)
        match response.data:
            case {"error": {"message": str(reason)} | str(reason)}:
                return f"{message} {self._source.scrubber.scrub_text(reason)[:300]}"
        return message

    def _send_request(self) -> UpstreamResponse:
        path, body, headers = self._vendor.build_chat_request(get_guidance(), self._messages, _MAX_TOKENS)
        self._source = self._source.resolve_references_blocking()
        return post_json(self._source.endpoint, path, self._body | body, timeout_s=_TIMEOUT_S, headers=headers)


def _replace_malformed_arguments(message: dict[str, Any]) -> dict[str, Any]:
    """Replace malformed JSON arguments in `message` with "{}", because some servers reject them.

    The call's result reports the error to the model.
    """
    for call in message.get("tool_calls") or ():
        try:
            msgspec.json.decode(call["function"]["arguments"], type=dict)
        except msgspec.DecodeError, RecursionError:
            call["function"]["arguments"] = "{}"
        except LookupError, TypeError:
            continue
    return message
