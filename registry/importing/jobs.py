"""Idempotent worker jobs that run imports and scheduled source syncs."""

import base64
import logging
from collections.abc import Mapping
from datetime import timedelta
from functools import partial
from typing import Any

import msgspec
from celery import current_app
from django.db import OperationalError, transaction
from django.db.models import F, Q
from django.utils import timezone
from django.utils.translation import gettext as _

from registry.health import record_source_health
from registry.importing.candidates import ParseResult
from registry.importing.imports import Importer
from registry.importing.inputs import ImportInput, UploadInput, UrlInput
from registry.importing.saving import plan_import
from registry.models import Import, Source, SourceStatus
from toolhub.common.actors import SYSTEM, Actor
from toolhub.common.encryption import decrypt_value, encrypt_value
from toolhub.common.errors import Conflict, Invalid, Problem, ToolhubError
from toolhub.common.isolation import isolate_failure, run_isolated
from toolhub.common.permissions import ALL_PERMISSIONS
from toolhub.common.specs import Name, ShortText, SpecStruct
from toolhub.common.strict_json import escape_unstorable

RUN_IMPORT, SYNC_SOURCE = "registry.run_import", "registry.sync_source"
_LEASE = timedelta(minutes=5)
_MAX_ATTEMPTS = 3
_RETENTION = timedelta(days=7)

logger = logging.getLogger(__name__)


class ImportRequest(SpecStruct, kw_only=True, frozen=True):
    """If `document` and `url` are empty, the source's MCP server or stored document URL is read again."""

    source: Name
    document: str = ""
    url: ShortText = ""
    base_url: ShortText = ""
    allow_private_network: bool = False
    publish: bool = False


def start_import(*, actor: Actor, request: ImportRequest, files: Mapping[str, bytes], with_preview: bool) -> Import:
    if sum(map(bool, (request.document, request.url, files))) > 1:
        raise Invalid(Problem((), _("Give files, an address or pasted text, and only one of them.")))
    encoded = {name: base64.b64encode(content).decode() for name, content in files.items()}
    with transaction.atomic():
        job = Import.objects.create(
            source=request.source,
            encrypted_input=encrypt_value([request, encoded, actor.via]),
            with_preview=with_preview,
            created_by=actor.name,
        )
        _enqueue_import(job)
    return job


@transaction.atomic
def confirm_import(*, job: Import, keys: list[str]) -> None:
    pending_import = Import.objects.filter(pk=job.pk, state=Import.State.PREVIEW)
    if not pending_import.update(
        state=Import.State.SAVING, chosen_keys=list(map(escape_unstorable, keys)), total=len(keys), tries=0
    ):
        raise Conflict(_("This import is not waiting for a choice."))
    _enqueue_import(job)


def run_import(job_id: int) -> None:
    now = timezone.now()
    row = Import.objects.filter(pk=job_id)
    claimable_import = row.filter(state__in=[Import.State.READING, Import.State.SAVING], leased_until__lte=now)
    if not claimable_import.update(leased_until=now + _LEASE, tries=F("tries") + 1):
        return
    try:
        outcome = _advance_import(row.get())
    except ToolhubError as error:
        outcome = {"state": Import.State.FAILED, "error": escape_unstorable(str(error))}
    except OperationalError:
        # A database outage does not fail the import, which is retried after its lease expires.
        raise
    except Exception:
        logger.exception("An import failed")
        outcome = {"state": Import.State.FAILED, "error": _("The error is in the server's log.")}
    if outcome["state"] != Import.State.PREVIEW:
        outcome |= {"encrypted_input": "", "preview": None}
    row.update(leased_until=timezone.now(), **outcome)


def queue_due_work() -> None:
    """Requeue imports whose message or worker was lost, and queue the source syncs that are due."""
    run_isolated(_delete_old_imports, _requeue_lost_imports, _queue_due_syncs)


def _delete_old_imports() -> None:
    Import.objects.filter(created_at__lt=timezone.now() - _RETENTION).delete()


def _requeue_lost_imports() -> None:
    unfinished = Import.objects.filter(state__in=[Import.State.READING, Import.State.SAVING])
    for job in unfinished.filter(leased_until__lt=timezone.now()).only("pk"):
        _enqueue_import(job)


def _queue_due_syncs() -> None:
    now = timezone.now()
    # Only sources that were imported manually once, so that a new source is previewed first.
    for status in SourceStatus.objects.filter(synced_at__isnull=False).select_related("source"):
        with isolate_failure(f"Scheduling the sync of source {status.source.name}"):
            spec = status.source.spec
            if spec.sync_every_s and (spec.source_kind.lists_tools or status.encrypted_document_url):
                due = Q(pk=status.pk, synced_at__lte=now - timedelta(seconds=spec.sync_every_s))
                if SourceStatus.objects.filter(due).update(synced_at=now):
                    current_app.send_task(SYNC_SOURCE, args=[spec.name])


def sync_source(name: str) -> None:
    try:
        Importer(SYSTEM, name).run_import(None)
    except ToolhubError as error:
        record_source_health(name, str(error).removeprefix(f"{name}: "))


def _enqueue_import(job: Import) -> None:
    transaction.on_commit(partial(current_app.send_task, RUN_IMPORT, args=[job.pk]), robust=True)


def _advance_import(job: Import) -> dict[str, Any]:
    if job.tries > _MAX_ATTEMPTS:
        raise ToolhubError(_("Its worker was lost several times, so it was given up."))
    document, files, via = decrypt_value(job.encrypted_input)
    request = ImportRequest.load(document)

    def record_progress(done: int, total: int) -> None:
        Import.objects.filter(pk=job.pk).update(done=done, total=total, leased_until=timezone.now() + _LEASE)

    # Only an admin can start an import.
    importer = Importer(
        Actor(job.created_by, via, ALL_PERMISSIONS),
        request.source,
        base_url=request.base_url,
        allow_private=request.allow_private_network,
        publish=request.publish,
        chosen=None if job.chosen_keys is None else set(job.chosen_keys),
        progress=record_progress,
    )
    if (
        job.with_preview
        and job.state == Import.State.READING
        and (parse_result := importer.preview_import(_build_input(request, files)))
    ):
        return {"state": Import.State.PREVIEW, "preview": _build_preview(request.source, parse_result)}
    return {
        "state": Import.State.DONE,
        "report": msgspec.to_builtins(importer.run_import(_build_input(request, files))),
    }


def _build_input(request: ImportRequest, files: dict[str, str]) -> ImportInput | None:
    if request.url:
        return UrlInput(request.url, allow_private=request.allow_private_network)
    if request.document:
        return UploadInput({"document": request.document.encode()})
    return UploadInput({name: base64.b64decode(content) for name, content in files.items()}) if files else None


def _build_preview(source: str, parse_result: ParseResult) -> dict[str, Any]:
    planned, skipped = plan_import(source, parse_result)
    ignored = set(SourceStatus.objects.filter(source__name=source).values_list("ignored_keys", flat=True).first() or ())
    rows = [
        {
            "key": key,
            "name": spec.name,
            "route": spec.describe_route(),
            "description": spec.description[:160],
            "category": spec.category or "",
            "side_effect": spec.side_effect,
            "risk": spec.risk,
            "fate": change_type,
            "chosen": change_type != "new" or key not in ignored,
        }
        for key, spec, change_type in planned
    ]
    is_new = not Source.objects.filter(name=source).exists()
    return {"rows": rows, "skipped": skipped, "new_source_url": parse_result.source["base_url"] if is_new else ""}
