"""Text dumps of the stores in which tests search for a value."""

import io
from zipfile import ZipFile

from toolhub.backups.writing import write_backup
from toolhub.execution.coordination.valkey import get_blocking_client


def dump_backup():
    file = io.BytesIO()
    write_backup(file, secret_key="")
    with ZipFile(file) as archive:
        return "\n".join(archive.read(name).decode() for name in archive.namelist())


def dump_valkey():
    client = get_blocking_client()
    keys = client.keys("toolhub:*")
    return "\n".join([*keys, *filter(None, client.mget(keys) if keys else ())])
