"""Saves, publishes and rolls back the ranking settings."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from django.utils.translation import gettext as _

from audit import changes
from registry.models import Source, Tool
from toolhub.common.actors import Actor
from toolhub.common.errors import Conflict, NotFound, Problem, raise_if_any
from toolhub.common.kinds import Kind
from toolhub.discovery.models import Ranking, RankingVersion
from toolhub.discovery.specs import DEFAULT_NAME, NO_MODEL, LiveRanking, RankingSpec


def save_ranking_draft(*, actor: Actor, spec: RankingSpec, revision: int | None) -> bool:
    with changes.begin_configuration_change():
        ranking = changes.load_for_edit(Ranking, spec.name, revision)
        raise_if_any(_validate_ranking(actor, ranking, spec))
        if not changes.is_modified(ranking, spec):
            return False
        before, ranking.definition = ranking.definition, spec.to_document()
        _save_revision(actor, ranking, "drafted", before, ranking.definition)
        ranking.versions.create(
            number=ranking.versions.count() + 1, definition=ranking.definition, created_by=actor.name
        )
        return True


def save_ranking(*, actor: Actor, spec: RankingSpec, revision: int | None) -> bool:
    with changes.begin_configuration_change():
        ranking = changes.load_for_edit(Ranking, spec.name, revision)
        if ranking.live and not changes.is_modified(ranking.live, spec):
            return False
        save_ranking_draft(actor=actor, spec=spec, revision=revision)
        return publish_ranking(actor=actor, number=None)


def publish_ranking(*, actor: Actor, number: int | None) -> bool:
    """Publish version `number`. None selects the newest version, and 0 restores the default settings."""
    with changes.begin_configuration_change():
        ranking = Ranking.objects.first()
        version = RankingVersion.objects.filter(**{} if number is None else {"number": number}).first()
        if ranking is None or (version is None and number != 0):
            raise NotFound(_("There is no such {kind}.").format(kind=_("version")))
        previous = ranking.live
        if version == previous:
            return False
        if version:
            raise_if_any(_validate_ranking(actor, ranking, version.spec))
            version.was_live = True
            version.save()
        ranking.live = version
        is_rollback = previous and (version is None or version.number < previous.number)
        before, after = ({"version": v.number, **v.definition} if v else None for v in (previous, version))
        _save_revision(actor, ranking, "rolled back" if is_rollback else "published", before, after)
        return True


def roll_back_ranking(*, actor: Actor) -> None:
    with changes.begin_configuration_change():
        live = get_live_ranking().number
        if not live:
            raise Conflict(_("The ranking settings have no earlier version to go back to."))
        earlier = RankingVersion.objects.filter(was_live=True, number__lt=live).first()
        publish_ranking(actor=actor, number=earlier.number if earlier else 0)


def get_live_ranking() -> LiveRanking:
    version = RankingVersion.objects.filter(pk__in=Ranking.objects.values("live")).first()
    return LiveRanking(version.number, version.spec) if version else LiveRanking()


def _save_revision(actor: Actor, ranking: Ranking, action: str, before: Any, after: Any) -> None:
    ranking.references = sorted(
        {*ranking.spec.list_references(), *(ranking.live.spec.list_references() if ranking.live else ())}
    )
    changes.save_revision(actor=actor, target=ranking, action=action, before=before, after=after)


def _validate_ranking(actor: Actor, ranking: Ranking, spec: RankingSpec) -> Iterator[Problem]:
    if spec.name != DEFAULT_NAME:
        yield Problem(("name",), _("must be “default”: there is one set of ranking settings."))
    for index, name in enumerate(spec.pinned):
        yield from Tool.validate_reference(name, ("pinned", index), actor.permissions)
    model = spec.model
    if model.source:
        yield from Source.validate_reference(model.source, ("model", "source"), actor.permissions)
    elif Path(model.name).is_absolute():
        is_known = ranking.pk and any(version.spec.model.name == model.name for version in ranking.versions.all())
        if actor.via not in ("apply", "command") and not is_known:
            yield Problem(
                ("model", "name"), _("is a directory on the server, so it can only be set with `toolhub apply`.")
            )
    elif model.name != NO_MODEL and not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model.name):
        yield Problem(
            ("model", "name"), _("must be a repository such as Xenova/all-MiniLM-L6-v2, a full path, or none.")
        )
    if not re.fullmatch(r"(\w[\w.-]*/)*\w[\w.-]*\.onnx", model.file):
        yield Problem(("model", "file"), _("must be an ONNX file inside the model, such as onnx/model.onnx."))


RANKINGS = Kind("rankings", Ranking, RankingSpec, save_ranking, changes.delete_object)
