"""Builders for business policies, and inputs that answer their requests in memory."""

from datetime import UTC, datetime

from toolhub.policy.evaluator import BoundPolicy, PolicyEvaluator
from toolhub.policy.inputs import InputError, InputsRequired
from toolhub.policy.specs import BusinessPolicySpec

ORDER_LOOKUP = {"tool": "get_order", "arguments": {"order_id": "args.order_id"}}


def make_policy(*rules, name="refunds", tools=("refund",), **fields):
    """A rule that is a string is a `require`. Rules without a name are numbered from r0."""
    rules = [
        {"name": f"r{index}"} | ({"require": rule} if isinstance(rule, str) else rule)
        for index, rule in enumerate(rules)
    ]
    return {"name": name, "tools": list(tools), "rules": rules, **fields}


class MemoryInputs:
    """Supplies inputs in rounds, as the pipeline does. `respond` returns a lookup's result, or an InputError."""

    def __init__(self, respond=None, history=()):
        self.respond, self.history, self.results, self.rounds = respond, list(history), {}, []

    def get_lookup_result(self, request):
        if request.identity not in self.results:
            raise InputsRequired([request])
        if isinstance(result := self.results[request.identity], InputError):
            raise result
        return result

    def get_history(self, request):
        return [call for call in self.history if request.tools is None or call["tool"] in request.tools]

    def evaluate_policy(self, document, **arguments):
        policy = BoundPolicy(BusinessPolicySpec.parse(document), "refund", None)
        variables = {"args": arguments, "subject": {"id": "u1"}, "now": datetime(2027, 1, 1, tzinfo=UTC)}
        while True:
            try:
                return PolicyEvaluator(policy, variables, self).evaluate_policy()
            except InputsRequired as required:
                self.rounds.append([(request.tool, *request.arguments.values()) for request in required.lookups])
                self.results |= {r.identity: self.respond(r.tool, r.arguments) for r in required.lookups}
