import json

from benchmarks.harness import wait_until
from tests.support.service import MockResponse


def list_cases(scenario, **query):
    return scenario.get_user_client("anna").get("/bad-cases", params=query).json()["results"]


def import_set_items(scenario, name, text):
    return scenario.get_user_client("anna").post(f"/regression-sets/{name}/import", json={"content": text})


def run_evaluation(scenario, **request):
    anna = scenario.get_user_client("anna")
    evaluation = anna.post("/evaluations", json=request).raise_for_status().json()
    return wait_until(
        lambda: (run := anna.get(f"/evaluations/{evaluation['id']}").json())["passed"] is not None and run, 90
    )


def configure_mock_model(scenario, respond, vendor="openai"):
    """Configure the model `small`. `respond(body, turn_count)` returns tool calls, a text or a MockResponse."""

    def handle_request(request):
        output = respond(request.json, sum(message["role"] == "assistant" for message in request.json["messages"]))
        if isinstance(output, MockResponse):
            return output
        text, calls = (output, []) if isinstance(output, str) else ("", output)
        if vendor == "anthropic":
            blocks = [{"type": "tool_use", "id": name, "name": name, "input": arguments} for name, arguments in calls]
            usage = {
                "input_tokens": 5,
                "cache_read_input_tokens": 80,
                "cache_creation_input_tokens": 15,
                "output_tokens": 10,
            }
            return MockResponse({"content": [{"type": "text", "text": text}, *blocks], "usage": usage})
        tool_calls = [
            {"id": name, "function": {"name": name, "arguments": json.dumps(arguments)}} for name, arguments in calls
        ]
        message = {"role": "assistant", "content": text, "tool_calls": tool_calls}
        return MockResponse(
            {"choices": [{"message": message}], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}
        )

    scenario.service.set_responses("/messages" if vendor == "anthropic" else "/chat/completions", handle_request)
    prices = {"input_price": 2, "output_price": 10}
    scenario.apply_config(models=[{"name": "small", "source": "shop", "model": "m", "format": vendor, **prices}])
