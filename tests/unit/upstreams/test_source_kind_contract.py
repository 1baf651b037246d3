"""The contract that every entry of the source kind registry must meet."""

import inspect
from typing import get_args

import msgspec
import pytest

from registry.specs import SourceSpec, ToolSpec
from toolhub.common.errors import Invalid
from toolhub.common.specs import SpecStruct
from toolhub.upstreams.base import ExecutionMode, SourceKind
from toolhub.upstreams.kinds import SOURCE_KINDS
from toolhub.upstreams.settings import CODE_FIELDS, CONNECTION_FIELDS, BaseSourceSpec

pytestmark = pytest.mark.parametrize("kind", SOURCE_KINDS.values(), ids=SOURCE_KINDS)


def get_field_type(struct, name):
    return {field.name: field.type for field in msgspec.structs.fields(struct)}[name]


def is_overridden(kind, method_name):
    return getattr(type(kind), method_name) is not getattr(SourceKind, method_name)


def test_source_spec_accepts_kind(kind):
    spec = SourceSpec.parse({"name": "example", "kind": kind.name})
    assert spec.source_kind is kind
    assert SourceSpec.load(spec.to_document()) == spec
    assert kind.get_shared_fields(spec) <= CONNECTION_FIELDS | CODE_FIELDS
    assert kind.name not in BaseSourceSpec.__struct_fields__


def test_settings_and_binding_have_typed_fields(kind):
    documents = {SourceSpec: {"name": "example"}, ToolSpec: {"name": "example", "source": "a", "description": "b"}}
    for struct, field_type in ((SourceSpec, kind.spec_type), (ToolSpec, kind.binding_type)):
        if field_type:
            assert issubclass(field_type, SpecStruct)
            assert get_field_type(struct, kind.name) == field_type | None
            with pytest.raises(Invalid) as raised:
                struct.parse(documents[struct] | {kind.name: {"unknown_field": 1}})
            assert {problem.path[0] for problem in raised.value.problems} == {kind.name}


def test_kind_implements_declared_capabilities(kind):
    assert kind.execution_mode in get_args(ExecutionMode)
    assert kind.binding_field in ToolSpec.__struct_fields__
    has_upstream = kind.execution_mode != "workflow"
    assert (kind.binding_type is not None) == has_upstream
    assert is_overridden(kind, "build_request") == is_overridden(kind, "send_request") == has_upstream
    assert is_overridden(kind, "list_tools") == kind.lists_tools


def test_methods_match_interface(kind):
    for name, method in inspect.getmembers(SourceKind, inspect.isfunction):
        implementation = getattr(type(kind), name)
        assert inspect.iscoroutinefunction(implementation) == inspect.iscoroutinefunction(method), name
        assert implementation.__code__.co_argcount == method.__code__.co_argcount, name
