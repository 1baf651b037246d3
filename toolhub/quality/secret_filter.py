"""Masks secret arguments and source credentials in saved cases."""

from collections.abc import Callable, Collection
from typing import Any

from registry.compiled import CompiledSource
from registry.credential_attributes import get_credential_attributes
from registry.models import Source, Tool
from toolhub.common.scrubbing import MASK, Scrubber, iter_leaf_strings, normalize_field_name
from toolhub.execution.domain.subject_credentials import mask_attributes
from toolhub.execution.pipeline.steps.masking import mask_fields
from toolhub.upstreams.secrets.cache import SECRET_CACHE

# These fields hold identifiers and enum values, which masking a short secret would corrupt.
_STRUCTURAL_FIELDS = ("expect", "tool", "outcome", "instead_of", "agent", "subject", "subject_origin")


class SecretFilter:
    def __init__(self) -> None:
        sources = [CompiledSource(s.definition, s.encrypted_secrets, s.revision) for s in Source.objects.all()]
        reads = SECRET_CACHE.start_reads([name for source in sources for name in source.endpoint.references])
        self._credentials = Scrubber(
            secret for source in sources for secret in source.scrubber.secrets
        ).copy_with_secrets(read.result() for read in reads.values() if not read.exception())
        self._secret_parameter_names = {
            normalize_field_name(name)
            for definitions in Tool.objects.values_list("definition", "live__definition")
            for definition in filter(None, definitions)
            for name in definition.get("secret_parameters", ())
        }

    def mask_document(self, document: dict[str, Any], other_arguments: Any = None) -> dict[str, Any]:
        """Return `document` with secrets masked, including copies of secret arguments in the request and results."""
        document = mask_item_credentials(document, get_credential_attributes())
        secret_values: list[Any] = []
        mask_fields(
            other_arguments, lambda key: normalize_field_name(key) in self._secret_parameter_names, secret_values
        )
        masked = _transform_content(
            document,
            lambda value: mask_fields(
                value, lambda key: normalize_field_name(key) in self._secret_parameter_names, secret_values
            ),
        )
        secrets = [value for value in iter_leaf_strings(secret_values) if value != MASK]
        return _transform_content(
            masked, (self._credentials.copy_with_secrets(secrets) if secrets else self._credentials).scrub_value
        )


def mask_item_credentials(document: dict[str, Any], credential_names: Collection[str]) -> dict[str, Any]:
    """Mask the credentials in `document["attributes"]`, and their copies in the other fields."""
    attributes, secrets = mask_attributes(document.get("attributes", {}), credential_names)
    return (
        _transform_content(document, Scrubber(secrets).scrub_value) | {"attributes": attributes}
        if secrets
        else document
    )


def _transform_content(document: dict[str, Any], transform: Callable[[Any], Any]) -> dict[str, Any]:
    transformed = {
        key: value if key in (*_STRUCTURAL_FIELDS, "steps") else transform(value) for key, value in document.items()
    }
    return transformed | (
        {"steps": [_transform_content(step, transform) for step in document["steps"]]} if "steps" in document else {}
    )
