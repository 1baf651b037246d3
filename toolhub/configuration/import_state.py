"""The `imports` section of a configuration file: what a later import or sync needs to match and merge tools."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from django.db.models import Q
from django.utils import timezone
from django.utils.translation import gettext as _

from audit.changes import record_change
from registry.importing.merging import merge_three_way
from registry.models import Source, SourceStatus, Tool
from registry.specs import ToolSpec
from toolhub.common.actors import Actor
from toolhub.common.encryption import decrypt_value, encrypt_value
from toolhub.common.errors import Invalid, Problem, raise_if_any
from toolhub.common.specs import Name, ShortText, SpecStruct
from toolhub.common.templating import SECRET_REFERENCE

IMPORTS = "imports"
# User information, a query, a fragment or a long path segment may be a credential.
_SENSITIVE_URL = re.compile(r"[@?#;]|[^/]/[\w%=+-]{20,}")


class ImportedTool(SpecStruct, kw_only=True, frozen=True):
    key: str
    origin: str
    missing: bool = False
    # The base of the three-way merge. It is complete, so that an edit to the file's tool counts as an admin's edit.
    upstream: ToolSpec


class ImportState(SpecStruct, kw_only=True, frozen=True):
    source: Name
    document_url: ShortText = ""
    allow_private_network: bool = False
    ignored_keys: list[str] = []
    tools: list[ImportedTool] = []


def export_import_states() -> list[dict[str, Any]]:
    tools: dict[str, list[ImportedTool]] = {}
    for tool in Tool.objects.filter(imported__isnull=False).select_related("live"):
        tools.setdefault(tool.source, []).append(_export_tool_state(tool))
    states = []
    for source in Source.objects.filter(Q(name__in=tools) | Q(status__synced_at__isnull=False)):
        status = SourceStatus.objects.filter(source=source).first() or SourceStatus()
        url, allow_private = _read_document_url(status)
        variable = re.sub(r"\W", "_", f"{source.name}_DOCUMENT_URL").upper()
        state = ImportState(
            source=source.name,
            document_url=f"${{{variable}}}" if _SENSITIVE_URL.search(url) else url,
            allow_private_network=allow_private,
            ignored_keys=status.ignored_keys,
            tools=tools.get(source.name, []),
        )
        states.append(state.to_document())
    return states


def restore_import_state(*, actor: Actor, state: ImportState, environment: Mapping[str, str]) -> dict[str, Any]:
    """Restore `state` and return a summary of the changes, which is empty if the stored state already matches."""
    raise_if_any(
        [*Source.validate_reference(state.source, ("source",), actor.permissions), *_find_tool_problems(state)]
    )
    status = SourceStatus.objects.get_or_create(source=Source.get_by_name(state.source, actor.permissions))[0]
    summary: dict[str, Any] = {}
    stored_url = _read_document_url(status)
    if state.document_url:
        document_url = _resolve_url(state.document_url, stored_url[0], environment), state.allow_private_network
        if document_url != stored_url:
            status.encrypted_document_url, summary["document_url"] = encrypt_value(document_url), "replaced"
    # An older file must not restore operations that an admin has since excluded.
    stored_keys = set(status.ignored_keys)
    if new_keys := [key for key in state.ignored_keys if key not in stored_keys]:
        status.ignored_keys, summary["ignored_keys"] = [*status.ignored_keys, *new_keys], len(new_keys)
    # A source is synced on a schedule only once it has a `synced_at`.
    status.synced_at = status.synced_at or timezone.now()
    status.save(update_fields=["encrypted_document_url", "ignored_keys", "synced_at"])
    if restored_count := sum(map(_restore_tool_state, state.tools)):
        summary["tools"] = restored_count
    if summary:
        record_change(actor=actor, action="updated", kind="source", name=state.source, after={IMPORTS: summary})
    return summary


def _export_tool_state(tool: Tool) -> ImportedTool:
    upstream = ToolSpec.load(tool.imported)
    if tool.live and tool.has_draft:
        # The file omits this draft. Removing its changes from the merge base makes the next sync propose them again.
        upstream = ToolSpec.load(merge_three_way(tool.definition, tool.imported, tool.live.definition))
    missing = tool.missing_since is not None
    return ImportedTool(key=tool.import_key, origin=tool.import_origin, missing=missing, upstream=upstream)


def _restore_tool_state(state: ImportedTool) -> bool:
    tool = Tool.objects.select_related("live").filter(name=state.upstream.name).first()
    # The tool may have been removed from the file.
    if tool is None or (tool.imported and _export_tool_state(tool) == state):
        return False
    Tool.objects.filter(pk=tool.pk).update(
        imported=state.upstream.to_document(),
        import_key=state.key,
        import_origin=state.origin,
        missing_since=(tool.missing_since or timezone.now()) if state.missing else None,
    )
    return True


def _find_tool_problems(state: ImportState) -> Iterator[Problem]:
    for index, tool in enumerate(state.tools):
        if not (tool.upstream.source_kind.imports_openapi or tool.upstream.source_kind.lists_tools):
            yield Problem(("tools", index, "upstream", "http"), _("is required."))


def _read_document_url(status: SourceStatus) -> tuple[str, bool]:
    url, allow_private = decrypt_value(status.encrypted_document_url) if status.encrypted_document_url else ("", False)
    return url, allow_private


def _resolve_url(text: str, stored_url: str, environment: Mapping[str, str]) -> str:
    if not (reference := SECRET_REFERENCE.fullmatch(text)):
        return text
    if url := environment.get(reference[1], "").strip() or stored_url:
        return url
    message = _(
        "uses ${{{name}}}, which has no value. Set that variable where you run apply, or write the value itself."
    )
    raise Invalid(Problem(("document_url",), message.format(name=reference[1])))
