"""`toolhub restore`. The key file must exist before the servers start, so a subprocess restores the tables."""

import os
import subprocess
import sys
from argparse import Namespace

from toolhub.backups.archives import open_archive
from toolhub.common.errors import ToolhubError
from toolhub.common.files import write_private_file
from toolhub.embedded.instance import KEY_FILE, LocalInstance


def restore_backup(arguments: Namespace) -> None:
    instance = LocalInstance()
    key_path = instance.data_directory / KEY_FILE
    with open_archive(arguments.file) as (_archive, manifest):
        if not (os.environ.get("TOOLHUB_SECRET_KEY") or key_path.exists()):
            if not manifest.secret_key:
                raise ToolhubError("This backup does not hold its secret key. Set TOOLHUB_SECRET_KEY to that key.")
            instance.create_data_directory()
            write_private_file(key_path, manifest.secret_key)
    sys.exit(subprocess.call([sys.executable, "-P", "-m", "toolhub", "restore-tables", "--", arguments.file]))
