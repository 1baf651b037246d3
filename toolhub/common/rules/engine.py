"""Compiles and evaluates rules, which are written in CEL."""

import re
from functools import cache, cached_property, lru_cache
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_lists, ext_math, ext_strings
from django.utils.translation import gettext as _

from toolhub.common.errors import ToolhubError
from toolhub.common.rules.batched_loops import (
    BatchedEvaluator,
    EvaluationError,
    IterationLimitError,
    is_large,
    is_runtime_limit,
)
from toolhub.common.rules.decimals import PrecisionError, evaluate_with_surrogates, is_unrepresentable
from toolhub.common.rules.functions import EXCLUDED_FUNCTIONS, declare_functions
from toolhub.common.rules.size_bounds import MAX_VALUE_BYTES, SizeLimitError, compute_size_bound
from toolhub.common.rules.syntax import CallExpression, Node, build_syntax_tree, iter_nodes
from toolhub.common.rules.time_values import run_expression
from toolhub.common.scrubbing import iter_leaves
from toolhub.common.shapes import ANY, Shape
from toolhub.common.strict_json import MAX_EXACT_INTEGER

RuleVariables = dict[str, Any]
VARIABLES = (
    *("args", "subject", "agent", "now", "result", "lookup", "totals", "preview", "impact", "steps", "item"),
    *("lookups", "variables", "history"),
)
_LOOP = re.compile(r"\.\s*(?:all|exists|exists_one|filter|map|sortBy)\b")
_EXCLUDED_NAME = re.compile("|".join(name.rpartition(".")[2] for name in EXCLUDED_FUNCTIONS))
_AMPLIFYING_FUNCTION = re.compile(r"\.\s*(?:replace|join|map)\b")


class RuleError(ToolhubError):
    """The rule could not be compiled or evaluated. Each caller chooses its own fail-safe result."""


class RuleSyntaxError(RuleError):
    def __init__(self, message: str, offset: int) -> None:
        super().__init__(message)
        self.offset = offset


class SharedVariables(dict[str, Any]):
    """Variables that several rules read, and that the runtime converts only once. Do not modify an instance."""

    @cached_property
    def activation(self) -> cel.Activation:
        return _get_environment().Activation(self)


class Rule:
    def __init__(self, text: str) -> None:
        self.text = text
        self._has_loop, self._may_amplify = bool(_LOOP.search(text)), bool(_AMPLIFYING_FUNCTION.search(text))
        try:
            self.expression = _get_environment().compile(text)
        except RuntimeError as error:
            raise RuleSyntaxError(_clean_error_message(str(error)), _find_error_offset(str(error), text)) from None
        for node in iter_nodes(self.tree) if _EXCLUDED_NAME.search(text) else ():
            if isinstance(node, CallExpression) and node.function in EXCLUDED_FUNCTIONS:
                raise RuleSyntaxError(
                    _describe_excluded_function(node.function), text.find(node.function.split(".")[0])
                )

    @cached_property
    def tree(self) -> Node:
        return build_syntax_tree(self.expression)

    @cached_property
    def _identifiers(self) -> frozenset[str]:
        return frozenset(re.findall(r"\w+", self.text))

    def evaluate_value(self, variables: RuleVariables) -> Any:
        try:
            return self._evaluate_expression(variables)
        except RuleError:
            # CEL rejects a whole variable that holds a Decimal, so ordinary numbers need no check beforehand.
            referenced_variables = self._select_variables(variables)
            if not any(map(is_unrepresentable, iter_leaves(referenced_variables))):
                raise
        try:
            return evaluate_with_surrogates(self._evaluate_expression, self.text, referenced_variables)
        except PrecisionError:
            raise RuleError(_("Its result depends on digits of a number that a double cannot hold.")) from None

    def _select_variables(self, variables: RuleVariables) -> RuleVariables:
        return {name: variables[name] for name in variables.keys() & self._identifiers}

    def _evaluate_expression(self, variables: RuleVariables) -> Any:
        if self._may_amplify:
            try:
                compute_size_bound(self.tree, variables, {})
            except SizeLimitError:
                message = _("It could build a value of more than {limit} MiB.")
                raise RuleError(message.format(limit=MAX_VALUE_BYTES >> 20)) from None
        if self._has_loop and is_large(self._select_variables(variables)):
            return self._evaluate_in_batches(variables)
        try:
            if type(variables) is SharedVariables:
                result = self.expression.eval(variables.activation)
            else:
                result = run_expression(self.expression, variables)
        except RuntimeError as error:
            if is_runtime_limit(error):
                return self._evaluate_in_batches(variables)
            raise RuleError(_clean_error_message(str(error))) from None
        if result.type() == cel.Type.ERROR:
            raise RuleError(_clean_error_message(result.value()))
        return result.plain_value()

    def _evaluate_in_batches(self, variables: RuleVariables) -> Any:
        try:
            return BatchedEvaluator(_get_environment(), self.expression, variables).evaluate_expression()
        except IterationLimitError as error:
            message = _("Its loops need more than {limit:,} iterations. Avoid comparing each item with every other.")
            raise RuleError(message.format(limit=error.limit)) from None
        except (EvaluationError, RuntimeError) as error:
            raise RuleError(_clean_error_message(str(error))) from None

    def evaluate_condition(self, variables: RuleVariables) -> bool:
        result = self.evaluate_value(variables)
        if not isinstance(result, bool):
            raise RuleError(_("It gave neither true nor false."))
        return result


compile_rule = lru_cache(maxsize=20_000)(Rule)


def coerce_numbers_for_rules(value: Any, shape: Shape) -> Any:
    """Convert integers to doubles where the schema type is `number`, because CEL arithmetic cannot mix int
    and double.
    """
    if shape is ANY:
        return value
    if isinstance(value, dict):
        return {name: coerce_numbers_for_rules(item, shape.properties.get(name, ANY)) for name, item in value.items()}
    if isinstance(value, list):
        return [coerce_numbers_for_rules(item, shape.items) for item in value]
    if type(value) is int and shape.types - {"null"} == {"number", "integer"} and abs(value) <= MAX_EXACT_INTEGER:
        return float(value)
    return value


@cache
def _get_environment() -> cel.Env:
    variables = {name: cel.Type.TIMESTAMP if name == "now" else cel.Type.DYN for name in VARIABLES}
    extensions = [ext_strings.ExtStrings(), ext_lists.ExtLists(), ext_math.ExtMath()]
    return cel.NewEnv(variables=variables, extensions=extensions, functions=declare_functions())


def _describe_excluded_function(name: str) -> str:
    if replacement := EXCLUDED_FUNCTIONS[name]:
        return _("{name}() is not available, so write {other}()").format(name=name, other=replacement)
    return _("{name}() is not available").format(name=name)


def _find_error_offset(message: str, text: str) -> int:
    position = re.search(r"<input>:(\d+):(\d+)", message)
    line, column = (int(position[1]), int(position[2])) if position else (1, 1)
    return sum(len(previous) + 1 for previous in text.split("\n")[: line - 1]) + column - 1


def _clean_error_message(message: str) -> str:
    first_line = message.partition("\n")[0]
    if re.search(r"overloads found .*\((double, int64|int64, double)\)", first_line):
        return _("Arithmetic cannot mix decimals and integers. Convert with double().")
    if "String to Timestamp" in first_line:
        return _("timestamp() needs a time with a zone. For a date, or a time without a zone, use parse_time().")
    return re.sub(r"^(?:[A-Z_]+: )+(?:<input>:\d+:\d+: )?| \(in container ''\)| \[[A-Z_]+\]$", "", first_line)[:300]
