"""Prepares the database, and checks that it matches the code's migrations and the secret key."""

import secrets
import sys
from argparse import Namespace

from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from audit.changes import begin_configuration_change
from audit.models import Instance
from audit.partitions import ensure_partitions
from toolhub.access.models import ADMINS, User
from toolhub.access.specs import UserSpec
from toolhub.access.users import save_user, set_password
from toolhub.commands.actor import get_shell_actor
from toolhub.common.actors import SYSTEM
from toolhub.common.encryption import compute_key_fingerprints
from toolhub.common.errors import ToolhubError
from toolhub.rotation import finish_rotation

FIRST_ADMIN = "admin"
_MIGRATION_LOCK = 7_461_002


def migrate_database(arguments: Namespace) -> None:
    upgrade_database()
    with begin_configuration_change():
        admins = User.objects.filter(groups__name=ADMINS, is_active=True)
        if any(admin.has_usable_password() for admin in admins) or User.objects.filter(name=FIRST_ADMIN).exists():
            return
        password = secrets.token_urlsafe(15)
        save_user(actor=SYSTEM, spec=UserSpec(name=FIRST_ADMIN, groups=[ADMINS]), revision=None)
        set_password(actor=SYSTEM, user=User.get_by_name(FIRST_ADMIN, SYSTEM.permissions), password=password)
    print(f"Sign in as {FIRST_ADMIN} with the password {password} (it is shown only this once).", file=sys.stderr)


def upgrade_database() -> None:
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_advisory_lock(%s)", [_MIGRATION_LOCK])
        if _has_pending_migrations():
            print("Preparing the database…", file=sys.stderr)
            call_command("migrate", verbosity=0, skip_checks=True)
        Instance.objects.get_or_create(defaults={"key_fingerprint": compute_key_fingerprints()[0]})
        ensure_partitions()
        if _is_rotating():
            finish_rotation(get_shell_actor())
            print("The new secret key is in force. Keep the old ones behind it.", file=sys.stderr)
        cursor.execute("SELECT pg_advisory_unlock(%s)", [_MIGRATION_LOCK])
    _check_key()


def check_database() -> None:
    if _has_pending_migrations() or not Instance.objects.exists():
        raise ToolhubError("The database is not set up for this version of Toolhub. Run `toolhub migrate` first.")
    _check_key()


def _has_pending_migrations() -> bool:
    executor = MigrationExecutor(connection)
    return bool(executor.migration_plan(executor.loader.graph.leaf_nodes()))


def _is_rotating() -> bool:
    return Instance.objects.get().key_fingerprint in compute_key_fingerprints()[1:]


def _check_key() -> None:
    if _is_rotating():
        raise ToolhubError("The secret key is new. Stop every process, then run `toolhub migrate`.")
    if Instance.objects.get().key_fingerprint != compute_key_fingerprints()[0]:
        raise ToolhubError(
            "This database was set up with another secret key, so its credentials cannot be read. Set "
            "TOOLHUB_SECRET_KEY to that key and any before it, or TOOLHUB_DATA_DIR "
            "to the directory with its secret.key."
        )
