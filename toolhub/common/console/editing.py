"""The state that an editor's form carries between requests, so that concurrent edits can be merged."""

from dataclasses import dataclass, field
from typing import Any, Self

import msgspec
from django.http import HttpRequest, QueryDict
from django.utils.translation import gettext as _

from toolhub.common.diffs import diff_lines
from toolhub.common.errors import ToolhubError
from toolhub.common.exact_json import decode_json, encode_json
from toolhub.common.kinds import NEW
from toolhub.common.merging import MergeConflict, merge_documents
from toolhub.common.models import ConfigurationModel
from toolhub.common.permissions import Permissions
from toolhub.common.strict_json import escape_unstorable

type Definition = dict[str, Any]


def is_deleted_during_edit(
    request: HttpRequest, model: type[ConfigurationModel], name: str, permissions: Permissions
) -> bool:
    """Return whether an edit form was posted for an object that no longer exists. Its input is then offered as a new
    object.
    """
    return (
        "opened" in request.POST
        and not model.filter_permitted(permissions).filter(name=escape_unstorable(name)).exists()
    )


@dataclass
class EditState:
    # The stored definition and revision when the form was rendered.
    definition: Definition = field(default_factory=dict)
    revision: int = NEW
    # After a merge: the definition that this editor started from, and the one that they submitted.
    merge_inputs: tuple[Definition, Definition] | None = None
    # For each conflict of that merge: "ours", "theirs", or "" until the editor has chosen.
    choices: list[str] = field(default_factory=list)

    @classmethod
    def from_target(cls, target: ConfigurationModel | None) -> Self:
        return cls(target.definition, target.revision) if target else cls()

    @classmethod
    def from_post(cls, posted: QueryDict) -> Self:
        try:
            state = msgspec.convert(decode_json(posted.get("opened", "")), cls)
            state.choices = [posted.get(f"conflict-{index}", "") for index in range(len(state.find_conflicts()))]
        except msgspec.DecodeError, RecursionError:
            raise ToolhubError(_("The form was incomplete. Open it again.")) from None
        return state

    def encode_state(self) -> str:
        return encode_json(self).decode()

    def find_conflicts(self) -> list[MergeConflict]:
        return merge_documents(*self.merge_inputs, self.definition).conflicts if self.merge_inputs else []

    def list_conflict_rows(self) -> list[tuple[MergeConflict, str]]:
        return list(zip(self.find_conflicts(), self.choices, strict=True))

    def diff_their_changes(self) -> list[str]:
        return diff_lines(self.merge_inputs[0], self.definition) if self.merge_inputs else []

    def rebase_edit(self, edited: Definition, stored: Definition, revision: int) -> tuple[EditState, Definition]:
        """Return the state and the document of a form that has `edited` merged into the `stored` definition."""
        merged = merge_documents(self.definition, edited, stored)
        return EditState(stored, revision, (self.definition, edited), [""] * len(merged.conflicts)), merged.document

    def apply_choices(self, edited: Definition) -> Definition:
        """Replace each conflicting value in `edited` for which the editor chose "theirs". The form displays "ours"."""
        if not set(self.choices) <= {"ours", "theirs"}:
            raise ToolhubError(_("Choose which value to keep for each conflict."))
        use_theirs = {index for index, choice in enumerate(self.choices) if choice == "theirs"}
        if not (self.merge_inputs and use_theirs):
            return edited
        displayed = merge_documents(*self.merge_inputs, self.definition).document
        chosen = merge_documents(*self.merge_inputs, self.definition, use_theirs=use_theirs).document
        return merge_documents(displayed, chosen, edited).document
