"""Migrates stored data to a new secret key, after that key has been prepended to the old ones."""

import time

from allauth.mfa.models import Authenticator
from django.apps import apps
from django.conf import settings
from django.db import transaction

from approvals.proof import update_request_macs
from audit.changes import record_change
from audit.consumers import fetch_rows
from audit.macs import get_mac_keys
from audit.models import Instance, Seal
from audit.redaction import renew_redaction_macs
from audit.sealing import seal_next_batch
from toolhub.common.actors import Actor
from toolhub.common.encryption import compute_key_fingerprints, reencrypt_value
from toolhub.common.errors import ToolhubError

_OTHER_PROCESSES = """
    SELECT count(*) FROM pg_stat_activity
    WHERE datname = current_database() AND starts_with(application_name, 'toolhub ') AND application_name <> %s
"""


def is_in_use() -> bool:
    """Return whether another Toolhub process is connected. Every web process and worker keeps a connection open."""
    return bool(fetch_rows(_OTHER_PROCESSES, [settings.TOOLHUB_PROCESS_NAME])[0][0])


def finish_rotation(actor: Actor) -> None:
    """Complete a key rotation. It is safe to rerun after a crash, because the new fingerprint is stored last."""
    if is_in_use():
        raise ToolhubError("Processes with the old secret key are running. Stop them all, then run `toolhub migrate`.")
    # Exclude keys retired by an earlier rotation, so that a record forged with one is not accepted.
    trusted_keys = get_mac_keys(include_retired=True)[
        : compute_key_fingerprints().index(Instance.objects.get().key_fingerprint) + 1
    ]
    with transaction.atomic():
        _reencrypt_columns()
        update_request_macs(trusted_keys)
        renew_redaction_macs(trusted_keys)
        record_change(actor=actor, action="secret key rotated", kind="trail", name="")
        [(last_txid,)] = fetch_rows("SELECT audit_txid(pg_current_xact_id())::text::bigint")
    while not Seal.objects.filter(until_txid__gt=last_txid).exists():
        if not seal_next_batch(trusted_keys):
            time.sleep(0.05)
    Instance.objects.update(key_fingerprint=compute_key_fingerprints()[0])


def _reencrypt_columns() -> None:
    """Re-encrypt stored secrets with the current key.

    Audit log payloads are sealed, so they keep their original key.
    """
    for model in apps.get_models():
        for name in (field.name for field in model._meta.fields if field.name.startswith("encrypted_")):
            encrypted_rows = model._default_manager.exclude(**{name: ""})
            for pk, ciphertext in encrypted_rows.values_list("pk", name).iterator(100):
                encrypted_rows.filter(pk=pk).update(**{name: reencrypt_value(ciphertext)})
    for factor in Authenticator.objects.all():
        factor.data |= {name: reencrypt_value(factor.data[name]) for name in factor.data.keys() & {"secret", "seed"}}
        factor.save(update_fields=["data"])
