from typing import Any, ClassVar, Self

from django.apps import apps
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.urls import reverse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from toolhub.common.errors import NotFound, Path, Problem, format_suggestion
from toolhub.common.exact_json import decode_json, encode_json
from toolhub.common.permissions import Permissions
from toolhub.common.strict_json import escape_unstorable


class JSONTextField(models.Field[Any, Any]):
    """JSON stored as text, because jsonb rejects NUL and reorders keys, whose order matters in a schema."""

    empty_strings_allowed = False

    def db_type(self, connection: Any) -> str:
        return "text"

    def from_db_value(self, value: str | None, expression: Any, connection: Any) -> Any:
        return None if value is None else decode_json(value)

    def get_prep_value(self, value: Any) -> str | None:
        return None if value is None else encode_json(value).decode()


class ConfigurationModel(models.Model):
    """An object that admins configure. It is modified only through `audit.changes`."""

    kind: ClassVar[str]

    name = models.CharField(gettext_lazy("name"), max_length=64, unique=True)
    definition = JSONTextField()
    references = ArrayField(models.TextField(), default=list)
    # The configuration generation of the last change. Editors use it to detect conflicts, and processes to recompile.
    revision = models.BigIntegerField(default=0)
    created_by_apply = models.BooleanField(default=False)
    edited_outside_apply = models.BooleanField(default=False)
    updated_at = models.DateTimeField(gettext_lazy("changed"), auto_now=True)
    updated_by = models.TextField(gettext_lazy("changed by"))

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return self.name

    def get_absolute_url(self) -> str:
        return reverse(f"{self.kind}_detail", args=[self.name])

    @property
    def noun(self) -> str:
        return str(self._meta.verbose_name)

    @classmethod
    def filter_permitted(cls, permissions: Permissions) -> models.QuerySet[Self]:
        """Return the objects that `permissions` allow a user to view."""
        return cls._default_manager.all() if permissions.is_admin else cls._default_manager.none()

    @classmethod
    def get_forbidden_pages(cls, permissions: Permissions, target: Any) -> set[str]:
        """Return the names of the pages that a non-admin user may not open."""
        return {"new", "edit", "delete"}

    @classmethod
    def get_by_name(cls, name: str, permissions: Permissions) -> Self:
        instance = cls.filter_permitted(permissions).filter(name=escape_unstorable(name)).first()
        if instance is None:
            raise NotFound(cls._format_not_found_message(name, permissions))
        return instance

    @classmethod
    def validate_reference(cls, name: str, path: Path, permissions: Permissions) -> list[Problem]:
        """Accept any existing `name`. `permissions` limit only the names that the error message suggests."""
        return (
            []
            if cls._default_manager.filter(name=name).exists()
            else [Problem(path, cls._format_not_found_message(name, permissions))]
        )

    @classmethod
    def _format_not_found_message(cls, name: str, permissions: Permissions) -> str:
        message = _("There is no {kind} named “{name}”.").format(kind=cls._meta.verbose_name, name=name)
        return message + format_suggestion(name, cls.filter_permitted(permissions).values_list("name", flat=True))

    def find_dependents(self, permissions: Permissions) -> list[ConfigurationModel]:
        return [
            dependent
            for model in apps.get_models()
            if issubclass(model, ConfigurationModel)
            for dependent in model.filter_permitted(permissions).filter(
                references__contains=[f"{self.kind}:{self.name}"]
            )
            if dependent != self
        ]
