"""Embeds every live tool in the worker, and switches searches to a new model once its embeddings are complete."""

import sys
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import timedelta
from itertools import chain
from typing import Any

from django.utils import timezone
from django.utils.translation import gettext as _

from audit.consumers import try_advisory_lock
from audit.models import Instance
from registry.models import Tool
from registry.specs import ToolSpec
from toolhub.common.strict_json import escape_unstorable
from toolhub.discovery.digests import hash_passage
from toolhub.discovery.embedders import get_embedder
from toolhub.discovery.models import Embedding, EmbeddingState
from toolhub.discovery.rankings import get_live_ranking
from toolhub.discovery.specs import NO_MODEL, EmbeddingModel
from toolhub.discovery.texts import build_passages
from toolhub.discovery.vectors import ModelUnavailable, Progress, Vectors

_BATCH_SIZE = 32
_RETRY_AFTER = timedelta(seconds=30)
_TIMEOUT_S = 60


def embed_pending() -> None:
    generation, state = Instance.objects.get().generation, EmbeddingState.objects.get_or_create(pk=1)[0]
    has_failed_recently = (
        state.failed_generation == generation and state.failed_at and timezone.now() - state.failed_at < _RETRY_AFTER
    )
    if state.done_generation == generation or has_failed_recently:
        return
    with try_advisory_lock("embedding") as is_acquired:
        if not is_acquired:
            return
        try:
            _sync_embeddings(get_serving_model(), get_live_ranking().spec.model)
            _update_state(done_generation=generation, activity="", error="")
        except ModelUnavailable as error:
            if str(error) != state.error:
                print(f"{error} Search goes on without it.", file=sys.stderr)
            _update_state(
                activity="", error=escape_unstorable(str(error)), failed_generation=generation, failed_at=timezone.now()
            )


def get_serving_model() -> EmbeddingModel | None:
    serving = EmbeddingState.objects.values_list("serving", flat=True).first()
    return None if serving is None else EmbeddingModel.load(serving)


def embed_passages(model: EmbeddingModel, passages: Iterable[str], progress: Progress = lambda activity: None) -> None:
    texts_by_digest = {hash_passage(text): text for text in passages}
    stored = set(Embedding.objects.filter(model=model.key).values_list("digest", flat=True))
    missing = [digest for digest in texts_by_digest if digest not in stored]
    for start in range(0, len(missing), _BATCH_SIZE):
        batch = missing[start : start + _BATCH_SIZE]
        vectors = get_embedder(model)(
            [model.tool_prefix + texts_by_digest[digest] for digest in batch], timeout_s=_TIMEOUT_S
        )
        check_dimensions(model, vectors)
        Embedding.objects.bulk_create(
            [
                Embedding(model=model.key, digest=digest, vector=vector)
                for digest, vector in zip(batch, vectors, strict=True)
            ],
            ignore_conflicts=True,
        )
        progress(
            _("Embedding with {name}: {done:,} of {total:,}").format(
                name=model.name, done=start + len(batch), total=len(missing)
            )
        )


def check_dimensions(model: EmbeddingModel, vectors: Vectors) -> None:
    """Raise ModelUnavailable if the dimensions changed: an endpoint may serve another model under the same name."""
    stored = Embedding.objects.filter(model=model.key).values_list("vector", flat=True)[:1]
    if stored and len(stored[0]) != vectors.shape[1]:
        message = _(
            "The model {name} now gives vectors of {new} numbers, where it gave {old}. Choose it by a new name."
        )
        raise ModelUnavailable(message.format(name=model.name, new=vectors.shape[1], old=len(stored[0])))


# Each provider returns the definitions of non-live tool versions that agents may also be shown.
candidate_providers: list[Callable[[], Iterable[dict[str, Any]]]] = []


def _sync_embeddings(serving: EmbeddingModel | None, target_model: EmbeddingModel) -> None:
    if target_model.name == NO_MODEL:
        _update_state(serving=None)
        return
    live = Tool.objects.filter(live__isnull=False).order_by("-revision").values_list("live__definition", flat=True)
    definitions = chain(*(provider() for provider in candidate_providers), live)
    passages = [text for definition in definitions for text in build_passages(ToolSpec.load(definition))]
    if serving and serving.key != target_model.key:
        with suppress(ModelUnavailable):
            embed_passages(serving, passages)
    check_dimensions(target_model, get_embedder(target_model, _report_progress)(["a test"], timeout_s=_TIMEOUT_S))
    if serving is None:
        _update_state(serving=target_model.to_document())
    embed_passages(target_model, passages, lambda activity: _update_state(activity=activity))
    _update_state(serving=target_model.to_document())
    # Retain the previous model's vectors, so that a rollback takes effect immediately.
    if serving and serving.key != target_model.key:
        Embedding.objects.exclude(model__in=[target_model.key, serving.key]).delete()


def _report_progress(activity: str) -> None:
    print(activity, file=sys.stderr)
    _update_state(activity=activity)


def _update_state(**fields: Any) -> None:
    EmbeddingState.objects.update(**fields)
