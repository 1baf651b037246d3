"""Maps a document's security schemes to source credentials, so that they are not exposed to the model."""

from collections import Counter, defaultdict
from typing import Any
from urllib.parse import urljoin

from django.utils.translation import gettext as _

from registry.importing.naming import sanitize_identifier
from registry.importing.references import DocumentNode, ReferenceResolver

ParameterKey = tuple[str, str]
_AUTHORIZATION_SCHEME = "authorization"


class SecurityAnalyzer:
    def __init__(self, root: DocumentNode, resolver: ReferenceResolver) -> None:
        declared = (
            root.get("components").get("securitySchemes").get_children()
            or root.get("securityDefinitions").get_children()
        )
        self._schemes = {name: resolver.resolve_node(scheme) for name, scheme in declared.items()}
        self._default = root.get("security")
        self._requirement_counts: Counter[tuple[str, ...]] = Counter()
        # The number of operations for each tuple of alternative security requirements.
        self._alternative_counts: Counter[tuple[tuple[str, ...], ...]] = Counter()
        # The OAuth scopes that operations require, by scheme name.
        self._scopes: defaultdict[str, set[str]] = defaultdict(set)

    def get_reserved_parameters(self) -> set[ParameterKey]:
        """Return the credential parameters as (location, lowercase name) pairs.

        A scheme that no operation requires is ignored, so a parameter with its name is an ordinary parameter.
        """
        active_schemes = (self._schemes[name] for names in self._rank_requirements() for name in names)
        keys = (scheme for scheme in active_schemes if scheme.get_text("type").lower() == "apikey")
        return {(scheme.get_text("in").lower(), scheme.get_text("name").lower()) for scheme in keys}

    def count_requirements(self, operation: DocumentNode, parameters: list[DocumentNode]) -> None:
        requirements = operation.get("security", self._default.value).get_elements()
        alternatives = [
            tuple(name for name in requirement.as_mapping() if name in self._schemes) for requirement in requirements
        ]
        self._collect_scopes(requirements)
        if not any(alternatives) and any(map(_is_authorization, parameters)):
            self._schemes.setdefault(
                _AUTHORIZATION_SCHEME, DocumentNode({"type": "apiKey", "in": "header", "name": "Authorization"}, "")
            )
            alternatives = [(_AUTHORIZATION_SCHEME,)]
        self._requirement_counts.update(filter(None, alternatives))
        self._alternative_counts[tuple(alternatives)] += bool(alternatives)

    def list_warnings(self, source: dict[str, Any]) -> list[str]:
        """Return a warning for each set of credentials that operations require and `source` does not send."""
        supplied = get_supplied_parameters(source)
        missing_counts: Counter[str] = Counter()
        for alternatives, count in (+self._alternative_counts).items():
            required_sets = [
                {
                    parameter
                    for name in requirement
                    for parameter in get_supplied_parameters(_build_credential_fields(self._schemes[name], "", ""))
                }
                for requirement in alternatives
            ]
            if missing := min((required - supplied for required in required_sets), key=len):
                missing_counts[", ".join(f"{name} ({location})" for location, name in sorted(missing))] += count
        message = _("It does not send {parameters}, which the document asks for in {count} of its operations.")
        return [
            message.format(parameters=parameter_names, count=count) for parameter_names, count in missing_counts.items()
        ]

    def build_source_fields(self, source: str, base_url: str) -> dict[str, Any]:
        """Return the source fields for the most common security requirement, with a reference for each secret."""
        fields: dict[str, Any] = {}
        for name in self._rank_requirements()[0]:
            reference = "${" + sanitize_identifier(f"{source}_{name}").replace("-", "_").upper() + "}"
            for field, values in _build_credential_fields(self._schemes[name], reference, base_url).items():
                fields[field] = fields.get(field, {}) | values
                if field == "auth" and "token_url" in values and self._scopes[name]:
                    fields[field]["scope"] = " ".join(sorted(self._scopes[name]))
        if any(name.lower() == "authorization" for name in fields.get("headers", ())):
            fields.pop("auth", None)
        return fields

    def _collect_scopes(self, requirements: list[DocumentNode]) -> None:
        """Add each scheme's scopes from the first of the alternative `requirements` that names it."""
        scopes = {
            name: node for requirement in reversed(requirements) for name, node in requirement.get_children().items()
        }
        for name, node in scopes.items():
            self._scopes[name].update(scope.value for scope in node.get_elements() if isinstance(scope.value, str))

    def _rank_requirements(self) -> list[tuple[str, ...]]:
        return [names for names, _count in self._requirement_counts.most_common()] or [tuple(self._schemes)[:1]]


def get_supplied_parameters(source: dict[str, Any]) -> set[ParameterKey]:
    headers = [*source.get("headers", ()), *["authorization"] * ("auth" in source)]
    return {("header", name.lower()) for name in headers} | {
        ("query", name.lower()) for name in source.get("query", ())
    }


def _is_authorization(parameter: DocumentNode) -> bool:
    return (parameter.get_text("in").lower(), parameter.get_text("name").lower()) == ("header", "authorization")


def _build_credential_fields(scheme: DocumentNode, reference: str, base_url: str) -> dict[str, dict[str, str]]:
    kind, name, location = scheme.get_text("type").lower(), scheme.get_text("name"), scheme.get_text("in").lower()
    if kind == "apikey":
        if location == "cookie":
            return {"headers": {"Cookie": f"{name}={reference}"}}
        return {"query" if location == "query" else "headers": {name: reference}} if name else {}
    if "basic" in (kind, scheme.get_text("scheme").lower()):
        return {"auth": {"type": "basic", "password": reference}}
    flow = scheme if scheme.get_text("flow") == "application" else scheme.get("flows").get("clientCredentials")
    if token_url := flow.get_text("tokenUrl"):
        return {"auth": {"type": "oauth2", "token_url": urljoin(f"{base_url}/", token_url), "client_secret": reference}}
    return {} if kind == "mutualtls" else {"headers": {"Authorization": f"Bearer {reference}"}}
