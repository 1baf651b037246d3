"""Reads tools from a Python source's signatures and docstrings. The code is parsed, and never run."""

import ast
from contextlib import suppress
from typing import Any

import docstring_parser
from django.utils.translation import gettext as _

from registry.specs import SourceSpec
from toolhub.common.errors import Invalid, Problem
from toolhub.common.shapes import Schema
from toolhub.upstreams.sandbox.settings import Sandbox

_TYPES = {
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
    "None": "null",
    **dict.fromkeys(("list", "List", "Sequence"), "array"),
    **dict.fromkeys(("dict", "Dict", "Mapping"), "object"),
}
_SCRIPT = {
    "description": (
        "Runs a Python script in a sandbox, and gives what it prints and its variable `result`. "
        "Use when figures must be worked out from data. Nothing is kept between calls."
    ),
    "python": {},
    "parameters": {
        "type": "object",
        "properties": {
            "script": {"type": "string", "description": "The Python code, such as: result = sum(data)"},
            "data": {"description": "Any JSON value. The script gets it as the variable `data`."},
        },
        "required": ["script"],
    },
}


def extract_tool_definitions(source: SourceSpec) -> dict[str, dict[str, Any]]:
    """Return the tool definition of each public function in `source`, by tool name."""
    try:
        module = ast.parse(source.code)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise Invalid(Problem(("code",), _("is not valid Python: {why}").format(why=error))) from None
    functions = [node for node in module.body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    definitions = {node.name: _build_definition(node) for node in functions if not node.name.startswith("_")}
    sandbox = source.sandbox or Sandbox()
    shared = {"source": source.name, "side_effect": "write" if sandbox.network or sandbox.write else "readonly"}
    return {
        f"{source.name}__{name}": {"name": f"{source.name}__{name}", **shared, **definition}
        for name, definition in (definitions | ({"run_script": _SCRIPT} if source.scripts else {})).items()
    }


def _build_definition(function: ast.FunctionDef | ast.AsyncFunctionDef) -> dict[str, Any]:
    doc, signature = docstring_parser.parse(ast.get_docstring(function) or ""), function.args
    description = "\n".join(filter(None, [doc.short_description, doc.long_description]))
    if not description or signature.posonlyargs or signature.vararg or signature.kwarg:
        raise _build_error(
            function, _("{name} needs a docstring, and parameters that all have names.").format(name=function.name)
        )
    parameter_docs = {parameter.arg_name: parameter.description for parameter in doc.params}
    defaults = [*[None] * (len(signature.args) - len(signature.defaults)), *signature.defaults, *signature.kw_defaults]
    properties, required = {}, []
    for parameter, default in zip([*signature.args, *signature.kwonlyargs], defaults, strict=True):
        schema = properties[parameter.arg] = _build_schema(parameter.annotation)
        if parameter_doc := parameter_docs.get(parameter.arg):
            schema["description"] = parameter_doc
        if default is None:
            required.append(parameter.arg)
        elif isinstance(default, ast.Constant) and isinstance(default.value, str | int | float):
            schema["default"] = default.value
    parameters = {"type": "object", "properties": properties, "required": required}
    return {"description": description, "python": {"function": function.name}, "parameters": parameters}


def _build_schema(annotation: ast.expr | None) -> Schema:
    match annotation:
        case None:
            return {}
        case ast.BinOp(left, ast.BitOr(), right):
            return {"anyOf": [_build_schema(left), _build_schema(right)]}
        case ast.Subscript(outer, inner) if ast.unparse(inner) != "()":
            name, parts = _get_type_name(outer), inner.elts if isinstance(inner, ast.Tuple) else [inner]
            with suppress(ValueError):
                if name == "Literal":
                    return {"enum": list(map(ast.literal_eval, parts))}
            if name in ("Optional", "Union"):
                return {"anyOf": [*map(_build_schema, parts), *([{"type": "null"}] if name == "Optional" else [])]}
            if name == "Annotated":
                return _build_schema(parts[0])
            return _build_schema(outer) | {
                "items" if _TYPES.get(name) == "array" else "additionalProperties": _build_schema(parts[-1])
            }
    if (name := _get_type_name(annotation)) in ("Any", *_TYPES):
        return {} if name == "Any" else {"type": _TYPES[name]}
    message = _("{name} is not a type of JSON. Use str, int, float, bool, list, dict or Literal.")
    raise _build_error(annotation, message.format(name=name))


def _get_type_name(node: ast.expr) -> str:
    return ast.unparse(node).rpartition(".")[2]


def _build_error(node: ast.expr | ast.stmt, reason: str) -> Invalid:
    return Invalid(Problem(("code",), _("line {line}: {why}").format(line=node.lineno, why=reason)))
