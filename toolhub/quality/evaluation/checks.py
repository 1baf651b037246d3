"""Scores a case without a model, by checking search recall and the outcome of schema validation and rules."""

from django.utils.translation import gettext as _

from toolhub.common.scrubbing import MASK, iter_leaves
from toolhub.discovery.recall import MAX_HIT_RANK
from toolhub.quality.evaluation.context import EvaluationContext
from toolhub.quality.models import Result
from toolhub.quality.specs import ItemSpec, Step

_NON_REJECTED_OUTCOMES = ("allowed", "held", "withheld")


def score_without_model(context: EvaluationContext, item: ItemSpec) -> Result:
    result, failures = Result(counts={}, expected=get_expected_tool(item)), []
    if item.request.strip() and item.steps and not _is_tool_example(context, item):
        ranked_tools = context.search_tools(item.agent, item.request)
        expected_tools = list(dict.fromkeys(step.tool for step in item.steps))
        missed_tools = [name for name in expected_tools if name not in ranked_tools[:MAX_HIT_RANK]]
        result.counts["recall"] = [len(expected_tools) - len(missed_tools), len(expected_tools)]
        result.chosen = next((result.expected if name in expected_tools else name for name in ranked_tools), "")
        failures += [_("search does not offer {tool} among the first ten").format(tool=name) for name in missed_tools]
        if not missed_tools and item.instead_of in ranked_tools[: ranked_tools.index(expected_tools[0])]:
            failures.append(
                _("search ranks {wrong} above {right}").format(wrong=item.instead_of, right=expected_tools[0])
            )
    if replay_results := [failure for step in item.steps if (failure := _replay_step(context, item, step)) is not None]:
        result.counts["replay"] = [replay_results.count(""), len(replay_results)]
        failures += filter(None, replay_results)
    result.passed, result.why = not failures if result.counts else None, "; ".join(failures)
    return result


def get_expected_tool(item: ItemSpec) -> str:
    return item.steps[0].tool if item.steps else ""


def _is_tool_example(context: EvaluationContext, item: ItemSpec) -> bool:
    tools = filter(None, (context.snapshot.tools.get(step.tool) for step in item.steps))
    return any(
        _normalize_text(example) == _normalize_text(item.request) for tool in tools for example in tool.spec.examples
    )


def _normalize_text(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))


def _replay_step(context: EvaluationContext, item: ItemSpec, step: Step) -> str | None:
    """Return "" if `step` has the expected outcome, a failure message if not, and None if it cannot be determined."""
    for name, known_names in ((step.tool, context.snapshot.tools), (item.agent, context.snapshot.agents)):
        if name and name not in known_names:
            return _("{name} does not exist").format(name=name)
    if step.arguments is None or MASK in iter_leaves(step.arguments):
        return None
    simulation = context.simulate_call(item, step.tool, step.arguments)
    # Rules that need a lookup or a result cannot be evaluated here, but schema validation passed.
    if simulation.outcome == "unknown":
        return None if step.outcome else ""
    outcome = simulation.outcome if simulation.outcome in _NON_REJECTED_OUTCOMES else "refused"
    if outcome == step.outcome or (step.outcome is None and outcome != "refused"):
        return ""
    last_decision = simulation.decisions[-1] if simulation.decisions else None
    return f"{step.tool}: {simulation.outcome}" + (
        f" ({last_decision.detail or last_decision.by})" if last_decision else ""
    )
