"""A Kind describes one type of configuration object for the console, the management API and `toolhub apply`."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, Protocol

from toolhub.common.actors import Actor
from toolhub.common.models import ConfigurationModel
from toolhub.common.permissions import Permissions
from toolhub.common.specs import Spec

# The `revision` of an object that must not exist yet. A `revision` of None skips the concurrency check.
NEW = 0


class SaveFunction(Protocol):
    def __call__(self, *, actor: Actor, spec: Any, revision: int | None) -> bool: ...


class DeleteFunction(Protocol):
    def __call__(
        self, *, actor: Actor, target: ConfigurationModel, along_with: Collection[ConfigurationModel] = ...
    ) -> None: ...


@dataclass(frozen=True)
class Kind:
    section: str
    model: type[ConfigurationModel]
    spec: type[Spec]
    save: SaveFunction
    delete: DeleteFunction
    warnings: Callable[[Any], list[str]] | None = None
    # Whether `save` takes the environment variables of `toolhub apply`, to resolve secrets.
    reads_environment: bool = False

    def get_warnings(self, target: ConfigurationModel) -> list[str]:
        return self.warnings(self.spec.load(target.definition)) if self.warnings else []


# For each section, a function that returns how an unsaved spec would change the decisions on recorded calls.
replayers: dict[str, Callable[[Any, Permissions], object]] = {}
