"""Saves and validates the language models that evaluations use."""

from audit import changes
from registry.models import Source
from toolhub.common.actors import Actor
from toolhub.common.errors import raise_if_any
from toolhub.common.kinds import Kind
from toolhub.common.permissions import Permissions
from toolhub.quality.models import LanguageModel
from toolhub.quality.specs import ModelSpec


def save_model(*, actor: Actor, spec: ModelSpec, revision: int | None) -> bool:
    with changes.begin_configuration_change():
        target = changes.load_for_edit(LanguageModel, spec.name, revision)
        raise_if_any(Source.validate_reference(spec.source, ("source",), actor.permissions))
        return changes.save_spec(actor=actor, target=target, spec=spec)


def validate_model_name(name: str | None, permissions: Permissions) -> str:
    """Return `name`, or "" for None. Raise Invalid if no such model exists.

    Analysts may use a model, although only admins may view its settings.
    """
    raise_if_any(LanguageModel.validate_reference(name, ("model",), permissions) if name else ())
    return name or ""


MODELS = Kind("models", LanguageModel, ModelSpec, save_model, changes.delete_object)
