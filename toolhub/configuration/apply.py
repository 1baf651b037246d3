"""Applies a configuration file to the stored configuration atomically."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from django.db import transaction
from django.utils.translation import gettext as _

from audit.changes import begin_configuration_change
from registry.kinds import SOURCES, TOOLS
from registry.models import Tool
from registry.specs import WORKFLOWS, ToolSpec
from registry.tools import save_and_publish, save_draft
from toolhub.common.actors import Actor
from toolhub.common.documents import Document
from toolhub.common.errors import Conflict, Invalid, Path, Problem, ToolhubError
from toolhub.common.kinds import NEW, Kind
from toolhub.common.schemas import build_unknown_field_problem
from toolhub.common.specs import Spec, SpecStruct
from toolhub.configuration.export import get_active_definitions
from toolhub.configuration.import_state import IMPORTS, ImportState, restore_import_state
from toolhub.configuration.kinds import KINDS
from toolhub.configuration.overrides import Overrides
from toolhub.configuration.shorthands import UNPUBLISHED_TOOLS, ExpandedConfiguration
from toolhub.configuration.warnings import iter_configuration_warnings
from toolhub.execution.domain.snapshot import Snapshot
from toolhub.execution.runtime.snapshot_cache import load_snapshot_in_transaction

_MAX_REPORTED_PROBLEMS = 30


class Difference(NamedTuple):
    kind: Kind
    name: str
    before: Any
    after: Any


@dataclass
class ApplyReport:
    differences: list[Difference] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # For a dry run: the configuration snapshots before and after the changes.
    snapshots: tuple[Snapshot, Snapshot] | None = None


def apply_document(
    *,
    actor: Actor,
    document: Document,
    environment: Mapping[str, str],
    dry_run: bool = False,
    prune: bool = False,
    force: bool = False,
) -> ApplyReport:
    expanded = ExpandedConfiguration(None)
    try:
        expanded = ExpandedConfiguration(document.value)
        with begin_configuration_change():
            before = load_snapshot_in_transaction() if dry_run else None
            import_states = _parse_section(expanded.value, IMPORTS, ImportState)
            unpublished = _parse_section(expanded.value, UNPUBLISHED_TOOLS, ToolSpec)
            exported_names = {tool.upstream.name for state in import_states for tool in state.tools}
            overrides = Overrides(expanded.value, exported_names)
            specs = _parse_specs(expanded.value, document.blank_paths, overrides)
            operation = _ApplyOperation(
                actor, environment, force, {spec.name: spec for spec in specs[TOOLS]}, overrides
            )
            for kind in KINDS:
                if kind is TOOLS:
                    operation.create_unpublished_tools(unpublished)
                operation.save_section(kind, specs[kind])
            operation.restore_import_states(import_states)
            if prune:
                operation.prune_removed_objects(specs | {TOOLS: [*specs[TOOLS], *unpublished]})
            operation.report.warnings = [str(warning) for warning in iter_configuration_warnings()]
            if before:
                operation.report.snapshots = before, load_snapshot_in_transaction()
                transaction.set_rollback(True)
            return operation.report
    except Invalid as error:
        lines = [
            document.format_problem(expanded.map_to_original_path(problem))
            for problem in error.problems[:_MAX_REPORTED_PROBLEMS]
        ]
        if len(error.problems) > _MAX_REPORTED_PROBLEMS:
            lines.append(_("… and {count} more.").format(count=len(error.problems) - _MAX_REPORTED_PROBLEMS))
        raise ToolhubError("\n".join([*lines, _("Nothing was changed.")])) from None


def _parse_section[P: SpecStruct](value: Any, section: str, part: type[P]) -> list[P]:
    entries = (value.get(section) if isinstance(value, dict) else None) or []
    if not isinstance(entries, list):
        raise Invalid(Problem((section,), _("must be {types}.").format(types=_("a list"))))
    parts = []
    for index, entry in enumerate(entries):
        with _prefix_problems(section, index):
            parts.append(part.parse(entry))
    return parts


@contextmanager
def _prefix_problems(*prefix: str | int) -> Iterator[None]:
    try:
        yield
    except Invalid as error:
        raise Invalid(*(problem.add_path_prefix(*prefix) for problem in error.problems)) from None


def _parse_specs(value: Any, blank_paths: Iterable[Path], overrides: Overrides) -> dict[Kind, list[Spec]]:
    sections = {kind.section: kind for kind in KINDS}
    if not isinstance(value, dict):
        message = _("The file must hold sections such as “sources:”, “tools:” and “roles:”, each with a list.")
        raise Invalid(Problem((), message))
    known_sections = [*sections, WORKFLOWS, UNPUBLISHED_TOOLS, IMPORTS]
    problems = [build_unknown_field_problem((name,), known_sections) for name in value if name not in known_sections]
    problems += [Problem(path, _("has no value. Write one, or remove it.")) for path in blank_paths if path[1:]]
    specs: dict[Kind, list[Spec]] = {}
    for section, kind in sections.items():
        entries = value.get(section) or []
        if not isinstance(entries, list):
            problems.append(Problem((section,), _("must be a list. Start each entry with “- name: …”.")))
            continue
        by_name: dict[str, Spec] = {}
        for index, entry in enumerate(entries):
            try:
                spec = kind.spec.parse(overrides.complete_entry(entry) if kind is TOOLS else entry)
            except Invalid as error:
                problems += [problem.add_path_prefix(section, index) for problem in error.problems]
                continue
            if by_name.setdefault(spec.name, spec) is not spec:
                problems.append(Problem((section, index, "name"), _("is used twice in this file.")))
        specs[kind] = list(by_name.values())
    if problems:
        raise Invalid(*problems)
    return specs


@dataclass
class _ApplyOperation:
    actor: Actor
    environment: Mapping[str, str]
    force: bool
    tools: Mapping[str, Any]
    overrides: Overrides
    report: ApplyReport = field(default_factory=ApplyReport)

    def save_section(self, kind: Kind, specs: list[Spec]) -> None:
        """Save `specs`. Raise Invalid if any fails, because later sections would only report cascading errors."""
        if not specs:
            return
        objects = kind.model._default_manager
        editors_by_name = dict(objects.filter(edited_outside_apply=True).values_list("name", "updated_by"))
        before = get_active_definitions(kind)
        problems: list[Problem] = []
        changed = []
        for index, spec in enumerate(specs):
            entry_path: Path = (kind.section, index)
            try:
                if self._save_spec(kind, spec):
                    changed.append(spec.name)
                    if (
                        spec.name in editors_by_name
                        and not self.force
                        and (kind is not TOOLS or self.overrides.would_overwrite_edit(spec))
                    ):
                        problems.append(
                            Problem(entry_path, _format_edit_conflict(spec.name, editors_by_name[spec.name]))
                        )
            except Invalid as error:
                problems += [problem.add_path_prefix(*entry_path) for problem in error.problems]
            except Conflict as error:
                problems.append(Problem(entry_path, str(error)))
        if problems:
            raise Invalid(*problems)
        # The file now includes these edits, so later applies may modify the objects without --force.
        synchronized = Tool.objects.filter(has_draft=False) if kind is TOOLS else objects.all()
        synchronized.filter(name__in=[spec.name for spec in specs if spec.name in editors_by_name]).update(
            edited_outside_apply=False
        )
        after = get_active_definitions(kind)
        self.report.differences += [Difference(kind, name, before.get(name), after[name]) for name in changed]

    def create_unpublished_tools(self, specs: list[ToolSpec]) -> None:
        """Create the missing tools in `specs` as drafts. An existing tool keeps its draft and its live version."""
        existing = set(Tool.objects.values_list("name", flat=True))
        pending_tools = {spec.name: spec for spec in specs if spec.name not in existing} | dict(self.tools)
        for index, spec in enumerate(specs):
            if spec.name not in existing and spec.name not in self.tools:
                with _prefix_problems(UNPUBLISHED_TOOLS, index):
                    save_draft(actor=self.actor, spec=spec, revision=NEW, pending_tools=pending_tools)
                self.report.differences.append(Difference(TOOLS, spec.name, None, spec.to_document()))

    def restore_import_states(self, states: list[ImportState]) -> None:
        for index, state in enumerate(states):
            with _prefix_problems(IMPORTS, index):
                if summary := restore_import_state(actor=self.actor, state=state, environment=self.environment):
                    self.report.differences.append(Difference(SOURCES, state.source, {}, {IMPORTS: summary}))

    def prune_removed_objects(self, specs: dict[Kind, list[Spec]]) -> None:
        deletions = [
            (kind, target)
            for kind in reversed(KINDS)
            for target in kind.model._default_manager.filter(created_by_apply=True).exclude(
                name__in=[spec.name for spec in specs[kind]]
            )
        ]
        targets = {target for _kind, target in deletions}
        for kind, target in deletions:
            if target.edited_outside_apply and not self.force:
                raise Invalid(Problem((), _format_edit_conflict(target.name, target.updated_by)))
            self.report.differences.append(Difference(kind, target.name, target.definition, None))
            try:
                kind.delete(actor=self.actor, target=target, along_with=targets)
            except Conflict as error:
                raise Invalid(Problem((), str(error))) from None

    def _save_spec(self, kind: Kind, spec: Any) -> bool:
        if kind is TOOLS:
            changed = save_and_publish(actor=self.actor, spec=spec, revision=None, pending_tools=self.tools)
            if changed and (draft := self.overrides.rebase_draft(spec)):
                save_draft(actor=self.actor, spec=draft, revision=None, pending_tools=self.tools)
            return changed
        options = {"environment": self.environment} if kind.reads_environment else {}
        return kind.save(actor=self.actor, spec=spec, revision=None, **options)


def _format_edit_conflict(name: str, editor: str) -> str:
    message = _("{who} changed “{name}” outside this file. Copy the change in from `toolhub export`, or use --force.")
    return message.format(who=editor, name=name)
