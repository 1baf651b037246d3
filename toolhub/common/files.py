import os
import tempfile
from contextlib import suppress
from pathlib import Path


def write_private_file(path: Path, text: str, *, replace: bool = True) -> None:
    """Write `text` atomically: readers see the complete file or none, even after a power failure."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as temporary_file:
        temporary_file.write(text)
        temporary_file.flush()
        os.fsync(temporary_file.fileno())
    if replace:
        Path(temporary_file.name).replace(path)
        return
    with suppress(FileExistsError):
        path.hardlink_to(temporary_file.name)
    Path(temporary_file.name).unlink()
