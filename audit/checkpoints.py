"""Creates checkpoints: signed references to the latest seal. Stored externally, they reveal a truncated chain."""

from functools import cache
from pathlib import Path

import msgspec
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from django.conf import settings
from django.utils.translation import gettext as _

from audit.models import Seal
from audit.sealing import raise_tampering_alert
from toolhub.common.documents import Document
from toolhub.common.encryption import derive_keys
from toolhub.common.errors import ToolhubError
from toolhub.common.files import write_private_file
from toolhub.common.templating import as_text


class Checkpoint(msgspec.Struct):
    seal: int
    at: str
    digest: str
    public_key: str = ""
    signature: str = ""

    @property
    def message(self) -> bytes:
        return f"toolhub checkpoint {self.seal} {self.at} {self.digest}".encode()


def build_latest_checkpoint() -> Checkpoint | None:
    seal = Seal.objects.defer("leaves").order_by("number").last()
    if seal is None:
        return None
    checkpoint = Checkpoint(seal.number, seal.at.isoformat(), bytes(seal.digest).hex())
    checkpoint.public_key, key = next(iter(_derive_signing_keys().items()))
    checkpoint.signature = key.sign(checkpoint.message).hex()
    return checkpoint


def read_checkpoint(content: bytes, origin: str) -> Checkpoint:
    """Parse and verify `content`, which is a checkpoint or a webhook body that contains one."""
    document = Document(content, origin).value
    try:
        checkpoint = msgspec.convert(document.get("data", document) if isinstance(document, dict) else None, Checkpoint)
        key = _derive_signing_keys()[checkpoint.public_key]
        key.public_key().verify(bytes.fromhex(checkpoint.signature), checkpoint.message)
    except KeyError, ValueError, InvalidSignature:
        raise ToolhubError(_("{origin} is not a checkpoint that this instance signed.").format(origin=origin)) from None
    return checkpoint


def describe_checkpoint_mismatch(checkpoint: Checkpoint) -> str:
    stored = Seal.objects.filter(number=checkpoint.seal).values_list("digest", flat=True).first()
    if stored is not None and bytes(stored).hex() == checkpoint.digest:
        return ""
    message = _("cut off: the chain no longer holds seal {seal} of {at}, which a checkpoint vouches for")
    return message.format(seal=checkpoint.seal, at=checkpoint.at)


def get_checkpoint_path() -> Path:
    return Path(settings.TOOLHUB_DATA_DIR) / "checkpoint.json"


def load_saved_checkpoint() -> Checkpoint | None:
    return (
        read_checkpoint(get_checkpoint_path().read_bytes(), str(get_checkpoint_path()))
        if get_checkpoint_path().exists()
        else None
    )


def save_checkpoint() -> None:
    """Save the latest checkpoint. A saved one that contradicts the chain is evidence and is never overwritten."""
    saved, latest = load_saved_checkpoint(), build_latest_checkpoint()
    if saved and describe_checkpoint_mismatch(saved):
        raise_tampering_alert()
    elif latest and latest != saved:
        get_checkpoint_path().parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_private_file(get_checkpoint_path(), as_text(latest))


@cache
def _derive_signing_keys() -> dict[str, Ed25519PrivateKey]:
    """Return the signing keys by hex public key, with the current key first."""
    keys = map(Ed25519PrivateKey.from_private_bytes, derive_keys("checkpoints"))
    return {key.public_key().public_bytes_raw().hex(): key for key in keys}
