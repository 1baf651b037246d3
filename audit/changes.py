"""Writes configuration. The change, its audit record and the new generation commit in one transaction."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol

from django.db import transaction
from django.utils.translation import gettext as _

from audit.models import Change, Instance
from toolhub.common.actors import Actor
from toolhub.common.errors import Conflict, Forbidden, Invalid, Problem
from toolhub.common.exact_json import encode_json
from toolhub.common.kinds import NEW
from toolhub.common.models import ConfigurationModel
from toolhub.common.schemas import format_list
from toolhub.common.specs import Spec

_open_generation: ContextVar[int | None] = ContextVar("open_generation", default=None)


class HasDefinition(Protocol):
    @property
    def definition(self) -> Any: ...


@contextmanager
def begin_configuration_change() -> Iterator[int]:
    """Yield the new generation. Its row lock serializes all changes, so cross-object checks cannot race."""
    if (generation := _open_generation.get()) is not None:
        yield generation
        return
    with transaction.atomic():
        instance = Instance.objects.select_for_update().get()
        instance.generation += 1
        instance.save(update_fields=["generation"])
        token = _open_generation.set(instance.generation)
        try:
            yield instance.generation
        finally:
            _open_generation.reset(token)


def load_for_edit[G: ConfigurationModel](model: type[G], name: str, revision: int | None) -> G:
    """Return the stored object or a new one. Raise Invalid or Conflict if its revision differs from `revision`."""
    target = model._default_manager.filter(name=name).first() or model(name=name)
    if revision is None or revision == target.revision:
        return target
    kind = model._meta.verbose_name
    if revision == NEW:
        raise Invalid(Problem(("name",), _("is taken by another {kind}.").format(kind=kind)))
    if target.pk is None:
        raise Conflict(_("The {kind} “{name}” was deleted while you were editing it.").format(kind=kind, name=name))
    message = _("{who} changed the {kind} “{name}” after you opened it, so nothing was saved.")
    raise Conflict(message.format(who=target.updated_by, kind=kind, name=name))


def is_modified(target: HasDefinition, spec: Spec) -> bool:
    """Compare the serialized JSON, because key order matters in a schema."""
    return encode_json(target.definition) != encode_json(spec.to_document())


def save_spec(*, actor: Actor, target: ConfigurationModel, spec: Spec, notes: dict[str, Any] | None = None) -> bool:
    """Save `spec` and return whether anything changed. `notes` records changes that are not part of `spec`."""
    if not is_modified(target, spec) and not notes:
        return False
    action, before = ("updated", target.definition) if target.pk else ("created", None)
    target.definition, target.references = spec.to_document(), spec.list_references()
    save_revision(actor=actor, target=target, action=action, before=before, after=target.definition | (notes or {}))
    return True


def save_revision(*, actor: Actor, target: ConfigurationModel, action: str, before: Any, after: Any) -> None:
    with begin_configuration_change() as generation:
        if target.pk is None:
            target.created_by_apply = actor.via == "apply"
        target.edited_outside_apply = actor.via != "apply"
        target.revision, target.updated_by = generation, actor.name
        target.save()
        record_change(actor=actor, action=action, kind=target.kind, name=target.name, before=before, after=after)


def delete_object(*, actor: Actor, target: ConfigurationModel, along_with: Collection[ConfigurationModel] = ()) -> None:
    if not actor.permissions.is_admin:
        raise Forbidden(_("Only an admin can delete this."))
    with begin_configuration_change():
        if dependents := [
            dependent for dependent in target.find_dependents(actor.permissions) if dependent not in along_with
        ]:
            message = _("The {kind} “{name}” is still used by: {users}.")
            names = format_list(f"{dependent._meta.verbose_name} {dependent.name}" for dependent in dependents)
            raise Conflict(message.format(kind=target._meta.verbose_name, name=target.name, users=names))
        record_change(actor=actor, action="deleted", kind=target.kind, name=target.name, before=target.definition)
        target.delete()


def record_change(*, actor: Actor, action: str, kind: str, name: str, before: Any = None, after: Any = None) -> None:
    Change.objects.create(
        actor=actor.name, via=actor.via, action=action, kind=kind, name=name, before=before, after=after
    )
