"""Embeds texts as unit vectors, with a local ONNX model or an OpenAI-compatible endpoint."""

from functools import partial
from typing import Protocol

import numpy as np
from django.utils.translation import gettext as _

from registry.compiled import CompiledSource
from registry.models import Source
from toolhub.discovery.specs import EmbeddingModel
from toolhub.discovery.vectors import ModelUnavailable, Progress, Vectors, normalize_vectors
from toolhub.upstreams.blocking import post_json
from toolhub.upstreams.outcomes import NoResponseError


class Embedder(Protocol):
    def __call__(self, texts: list[str], /, *, timeout_s: float) -> Vectors:
        """Raise ModelUnavailable if the model cannot embed `texts`."""


def get_embedder(model: EmbeddingModel, progress: Progress = lambda activity: None) -> Embedder:
    """The first use of a local model may have to download it."""
    if model.source:
        return partial(_request_embeddings, model)
    # Import lazily: ONNX Runtime costs memory and startup time in processes that never search.
    from toolhub.discovery.local_model import load_model  # noqa: PLC0415

    return load_model(model, progress)


def _request_embeddings(model: EmbeddingModel, texts: list[str], /, *, timeout_s: float) -> Vectors:
    stored = Source.objects.filter(name=model.source or "").first()
    if stored is None:
        raise ModelUnavailable(_("There is no {kind} named “{name}”.").format(kind=_("source"), name=model.source))
    source = CompiledSource(stored.definition, stored.encrypted_secrets, stored.revision)
    try:
        endpoint = source.resolve_references_blocking().endpoint
        response = post_json(endpoint, "/embeddings", {"model": model.name, "input": texts}, timeout_s=timeout_s)
    except NoResponseError as error:
        raise ModelUnavailable(str(error)) from None
    if response.verdict != "ok":
        raise ModelUnavailable(_("The service answered with status {status}.").format(status=response.status))
    try:
        items = sorted(response.data["data"], key=lambda item: item.get("index", 0))
        vectors = np.array([item["embedding"] for item in items], dtype=np.float32).reshape(len(texts), -1)
    except KeyError, TypeError, ValueError, AttributeError:
        vectors = np.array([[np.nan]], dtype=np.float32)
    if not vectors.size or not np.isfinite(vectors).all() or len(items) != len(texts):
        raise ModelUnavailable(_("The service's reply does not hold one embedding for each text."))
    return normalize_vectors(vectors)
