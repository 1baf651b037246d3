"""`toolhub doctor`."""

import shutil
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path

from django.conf import settings

from registry.compiled import CompiledSource
from registry.models import Source, SourceStatus
from toolhub.common.errors import ToolhubError
from toolhub.discovery.models import EmbeddingState
from toolhub.execution.coordination.valkey import get_blocking_client, translate_valkey_errors
from toolhub.execution.worker.process import HEARTBEAT_KEY
from toolhub.notifications.models import Channel
from toolhub.upstreams.sandbox.bubblewrap import SandboxUnavailable, require_sandbox
from toolhub.upstreams.secrets.cache import SECRET_CACHE
from toolhub.upstreams.secrets.readers import SecretUnavailable

_MIN_FREE_BYTES = 1 << 30


def run_diagnostics(arguments: Namespace) -> None:
    """Run every check in _CHECKS. The database, its schema and the secret key are checked before any command runs."""
    print("ok       Database")
    problem_count = 0
    for name, check in _CHECKS.items():
        try:
            note = check()
            print(f"note     {name}: {note}" if note else f"ok       {name}")
        except ToolhubError as error:
            print(f"problem  {name}: {error}")
            problem_count += 1
    if problem_count:
        raise ToolhubError(f"Problems: {problem_count}.")


def _check_worker() -> str:
    with translate_valkey_errors():
        is_alive = get_blocking_client().exists(HEARTBEAT_KEY)
    return "" if is_alive else "No worker is running. Start one with `toolhub up` or `toolhub worker`."


def _check_sandbox() -> str:
    try:
        require_sandbox()
    except SandboxUnavailable as error:
        if any(source.spec.source_kind.runs_code or source.spec.sandbox for source in Source.objects.all()):
            raise ToolhubError(f"Code tools refuse to run here. {error.detail}") from None
        return f"Code tools would refuse to run here. {error.detail}"
    return ""


def _check_search_model() -> str:
    return EmbeddingState.objects.values_list("error", flat=True).first() or ""


def _check_sources() -> str:
    failing_sources = [status.source.name for status in SourceStatus.objects.select_related("source") if status.is_down]
    return (
        f"These failed when last called: {', '.join(failing_sources)}. Their pages say why." if failing_sources else ""
    )


def _check_secret_references() -> str:
    references = [reference for channel in Channel.objects.all() for reference in channel.secret_references]
    for source in Source.objects.all():
        references += CompiledSource(source.definition, source.encrypted_secrets, source.revision).endpoint.references
    failures = [
        f"${{{reference}}}: {error.reason}"
        for reference, read in SECRET_CACHE.start_reads(references).items()
        if isinstance(error := read.exception(), SecretUnavailable)
    ]
    if failures:
        raise ToolhubError(" ".join(failures))
    return ""


def _check_disk_space() -> str:
    data_directory = Path(settings.TOOLHUB_DATA_DIR)
    if data_directory.exists() and shutil.disk_usage(data_directory).free < _MIN_FREE_BYTES:
        raise ToolhubError(f"Less than 1 GiB is free under {data_directory}.")
    return ""


_CHECKS: dict[str, Callable[[], str]] = {
    "Valkey and workers": _check_worker,
    "Sandbox": _check_sandbox,
    "Search model": _check_search_model,
    "Sources": _check_sources,
    "Secret references": _check_secret_references,
    "Disk": _check_disk_space,
}
