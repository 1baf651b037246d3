"""Sources and tools compiled for the call path. Expensive members are built lazily."""

import copy
from functools import cached_property
from typing import Any

from registry import credentials
from registry.credential_attributes import find_credential_attributes
from registry.external_secrets import build_resolved_endpoint
from registry.selectors import Selector, find_rule_mismatches
from registry.specs import SourceSpec, ToolSpec
from toolhub.common.encryption import decrypt_value
from toolhub.common.rules.engine import Rule, RuleError, compile_rule
from toolhub.common.schemas import Validator
from toolhub.common.scrubbing import Scrubber, normalize_field_name
from toolhub.common.templating import find_placeholders, is_context_name
from toolhub.upstreams.endpoint import Endpoint
from toolhub.upstreams.kinds import AnySourceKind
from toolhub.upstreams.secrets.cache import SECRET_CACHE


class CompiledSource:
    def __init__(self, definition: dict[str, Any], encrypted_secrets: str, revision: int) -> None:
        self.spec = SourceSpec.load(definition)
        self.revision = revision
        self.needs_connection = self.spec.auth is not None and self.spec.auth.is_per_subject
        self._encrypted_secrets = encrypted_secrets
        self._resolved: tuple[dict[str, str], CompiledSource] | None = None

    @cached_property
    def endpoint(self) -> Endpoint:
        """To send a request, use the endpoint of the source that `resolve_references` returns."""
        return credentials.build_endpoint(self.spec, decrypt_value(self._encrypted_secrets))

    @cached_property
    def scrubber(self) -> Scrubber:
        return credentials.build_scrubber(self.spec, self.endpoint.secrets)

    @cached_property
    def context_names(self) -> frozenset[str]:
        return _extract_context_names(*self.spec.headers.values(), *self.spec.query.values())

    @cached_property
    def credential_attributes(self) -> frozenset[str]:
        return find_credential_attributes(self.spec.to_document())

    async def resolve_references(self, timeout_s: float) -> CompiledSource:
        """Return this source with the current values of its file and Vault references, or raise SecretUnavailable."""
        references = self.endpoint.references
        return self._copy_with_values(await SECRET_CACHE.load_values(references, timeout_s)) if references else self

    def resolve_references_blocking(self) -> CompiledSource:
        references = self.endpoint.references
        return self._copy_with_values(SECRET_CACHE.load_values_blocking(references)) if references else self

    def _copy_with_values(self, values: dict[str, str]) -> CompiledSource:
        resolved = self._resolved
        if resolved is None or resolved[0] != values:
            source = copy.copy(self)
            source._resolved = None
            source.endpoint = build_resolved_endpoint(self.spec, self.endpoint.unresolved or self.endpoint, values)
            source.scrubber = credentials.build_scrubber(self.spec, source.endpoint.secrets)
            resolved = self._resolved = values, source
        return resolved[1]


class CompiledTool:
    def __init__(self, version_id: int, number: int, definition: dict[str, Any], runnable_versions: list[int]) -> None:
        self.spec = ToolSpec.load(definition)
        self.name = self.spec.name
        self.version_id = version_id
        self.number = number
        self.runnable_versions = runnable_versions
        self._mismatches: dict[tuple[str, bool, tuple[str, ...]], str] = {}

    @cached_property
    def source_kind(self) -> AnySourceKind:
        return self.spec.source_kind

    @cached_property
    def validator(self) -> Validator:
        return Validator(self.spec.parameters)

    @cached_property
    def checks(self) -> list[tuple[Rule, str]]:
        return [(compile_rule(check.require), check.message) for check in self.spec.checks]

    @cached_property
    def context_names(self) -> frozenset[str]:
        return _extract_context_names(*self.source_kind.list_templates(self.spec.binding))

    @cached_property
    def credential_attributes(self) -> frozenset[str]:
        return find_credential_attributes(self.spec.to_document()) if self.context_names else frozenset()

    @cached_property
    def sends_entity_tag(self) -> bool:
        if not (http := self.spec.http):
            return False
        names = [*http.headers, *(placement.name or name for name, placement in http.parameters.items())]
        names += self.spec.parameters.get("properties") or ()
        return any(normalize_field_name(name) in ("ifmatch", "ifnonematch", "ifrange", "etag") for name in names)

    def get_rule(self, text: str, selector: Selector, *variables: str, condition: bool = True) -> Rule:
        """Return the compiled rule `text`. Raise RuleError if it is incompatible with this version's schema.

        The tool may have changed since the rule was validated.
        """
        key = (text, selector.is_exclusive_to(self.spec), variables)
        if key not in self._mismatches:
            findings = find_rule_mismatches(text, selector, self.spec, *variables, condition=condition)
            self._mismatches[key] = findings[0].message if findings else ""
        if mismatch := self._mismatches[key]:
            raise RuleError(mismatch)
        return compile_rule(text)


def _extract_context_names(*templates: str) -> frozenset[str]:
    return frozenset(name for template in templates for name in find_placeholders(template) if is_context_name(name))
