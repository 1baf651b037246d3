"""Registers higher-layer callbacks with lower layers. Every command loads this module, so keep its imports light."""

from functools import partial

from django.db.models.signals import post_delete, pre_save

from approvals import decisions
from audit import alerts
from registry import tools
from registry.importing import imports
from toolhub.access.models import IdentityProvider
from toolhub.calls import erasure
from toolhub.celery import app
from toolhub.common.kinds import replayers
from toolhub.credentials import connections
from toolhub.credentials.broker import fetch_import_token
from toolhub.credentials.service_accounts import refresh_access_token
from toolhub.execution.services.approval_release import release_call
from toolhub.insights.notices import notify_of_alert
from toolhub.oauth import consents
from toolhub.quality import erasing
from toolhub.quality.gates import check_required_set
from toolhub.quality.grouping import record_alert
from toolhub.simulation.replay import REPLAYABLE_KINDS, replay_on_worker
from toolhub.upstreams.http.service_tokens import TokenStore
from toolhub.workflows import models as runs

app.set_default()
decisions.listeners.append(release_call)
replayers.update({kind.section: partial(replay_on_worker, kind) for kind in REPLAYABLE_KINDS})
alerts.listeners += [notify_of_alert, record_alert]
tools.publish_checks.append(check_required_set)
erasure.erasure_hooks += [erasing.erase_subject, runs.erase_subject, connections.erase_subject, consents.erase_subject]
erasure.retention_hooks += [erasing.delete_expired_records, runs.delete_expired_runs]
pre_save.connect(connections.handle_provider_save, IdentityProvider)
post_delete.connect(connections.delete_provider_connections, IdentityProvider)
imports.import_token_loaders.append(fetch_import_token)
TokenStore.refresh_access_token = refresh_access_token
