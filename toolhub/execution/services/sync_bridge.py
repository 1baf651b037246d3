"""Synchronous access to the serving process's pipeline, for console views and management API views."""

from collections.abc import Callable, Coroutine
from typing import Any

from asgiref.sync import async_to_sync
from django.db import connection
from django.http import HttpRequest
from django.utils.translation import gettext as _

from toolhub.common.actors import Actor
from toolhub.common.errors import NotFound
from toolhub.execution.domain.requests import Caller, CallRequest
from toolhub.execution.domain.snapshot import Snapshot
from toolhub.execution.models import Settlement
from toolhub.execution.pipeline import settlements
from toolhub.execution.pipeline.pipeline import Pipeline
from toolhub.execution.pipeline.scheduler import PipelineResult
from toolhub.execution.services import call_actions


async def run_trial_call(
    pipeline: Pipeline, *, actor: Actor, agent: str, subject: str, tool: str, arguments: Any
) -> PipelineResult:
    """Run a real call with the permissions of `agent`, and record `actor` as the user who made it."""
    agent_entry = (await pipeline.runtime.stores.configuration.refresh_snapshot()).agents.get(agent)
    if agent_entry is None:
        raise NotFound(_("There is no {kind} named “{name}”.").format(kind=_("agent"), name=agent))
    caller = Caller(
        agent=agent_entry, entry_point=actor.via, subject=subject, conversation=f"try-{actor.name}", tried_by=actor.name
    )
    return await pipeline.run(caller, CallRequest(tool=tool, arguments=arguments))


def settle_outcome(request: HttpRequest, *, actor: Actor, call_id: str, state: Settlement, comment: str) -> None:
    if state == Settlement.RUN_AGAIN:
        run_on_event_loop(request, call_actions.rerun_call, actor=actor, call_id=call_id, comment=comment)
    else:
        settlements.settle_outcome(actor=actor, call_id=call_id, state=state, comment=comment)


def fetch_latest_snapshot(request: Any) -> Snapshot:
    """Return this process's snapshot, whose tools are already compiled."""
    snapshot: Snapshot = async_to_sync(request.scope["pipeline"].runtime.stores.configuration.refresh_snapshot)()
    return snapshot


def run_on_event_loop(
    request: Any, function: Callable[..., Coroutine[Any, Any, PipelineResult]], **options: Any
) -> PipelineResult:
    """Run `function(pipeline, **options)` on the server's event loop and return its result."""
    pipeline: Pipeline = request.scope["pipeline"]
    # Release the connection: the wait may be long, and `function` may need a connection of its own.
    connection.close()
    return async_to_sync(pipeline.runtime.tasks.run_shielded)(function(pipeline, **options))
