"""`toolhub backup`, and the part of `toolhub restore` that needs the database."""

import os
import sys
import tempfile
from argparse import Namespace
from pathlib import Path

from audit.changes import record_change
from toolhub.backups.archives import open_archive
from toolhub.backups.restoring import end_unfinished_writes, restore_database
from toolhub.backups.writing import write_backup
from toolhub.commands.actor import get_shell_actor
from toolhub.commands.rotate_key import get_key_path
from toolhub.commands.setup import upgrade_database
from toolhub.common.encryption import compute_key_fingerprints
from toolhub.common.errors import ToolhubError
from toolhub.oauth.consents import revoke_all_consents


def create_backup(arguments: Namespace) -> None:
    target, key_path = Path(arguments.file), None if arguments.without_key else get_key_path()
    with_key = key_path is not None
    if not target.parent.is_dir():
        raise ToolhubError(f"There is no directory {target.parent}.")
    record_change(actor=get_shell_actor(), action="backed up", kind="trail", name="", after={"with_key": with_key})
    # Write to a temporary file, so that an existing backup is replaced only by a complete one.
    with (
        tempfile.TemporaryDirectory(dir=target.parent) as temporary_directory,
        tempfile.NamedTemporaryFile(dir=temporary_directory, delete=False) as temporary_file,
    ):
        write_backup(temporary_file, secret_key=key_path.read_text() if key_path else "")
        temporary_file.flush()
        os.fsync(temporary_file.fileno())
        Path(temporary_file.name).replace(target)
    key_notice = (
        "It holds the secret key, so guard it as you do that." if with_key else "A restore also needs the secret key."
    )
    print(f"Saved {target}. {key_notice}", file=sys.stderr)


def restore_tables(arguments: Namespace) -> None:
    with open_archive(arguments.file) as (archive, manifest):
        if manifest.key_fingerprint not in compute_key_fingerprints():
            raise ToolhubError(
                "This backup has another secret key. Use an empty directory, or set TOOLHUB_SECRET_KEY to its key."
            )
        restore_database(archive, manifest)
    upgrade_database()
    revoke_all_consents()
    unfinished_count = end_unfinished_writes(get_shell_actor(), manifest)
    print(
        f"Restored the state of {manifest.at:%Y-%m-%d %H:%M} UTC. Writes left for "
        f"a person to settle: {unfinished_count:,}.",
        file=sys.stderr,
    )
