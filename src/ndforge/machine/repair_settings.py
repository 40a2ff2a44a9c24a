"""What the repair loop is told of its cluster. It holds secrets, so only its VM gets it."""

import base64
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)


@dataclass(frozen=True, kw_only=True)
class RepairSettings:
    """They always travel with the code that reads them, so they need no version."""

    cluster: str
    group: str
    subscription: str
    client_id: str
    mode: Literal["reboot", "replace"]
    key_seed: str = field(repr=False)
    notify_command: str | None = field(default=None, repr=False)
    environment: Mapping[str, str] = field(default_factory=dict, repr=False)


def public_key(seed: str) -> str:
    return _key(seed).public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


def private_key(seed: str) -> str:
    """OpenSSH's format has random bytes in it, which is why the seed travels in its place."""
    return _key(seed).private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode()


def _key(seed: str) -> Ed25519PrivateKey:
    return Ed25519PrivateKey.from_private_bytes(hashlib.sha256(base64.b64decode(seed)).digest())
