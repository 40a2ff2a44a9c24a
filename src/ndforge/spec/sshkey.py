"""SSH public keys, from a path or from text, in the one form that Azure takes."""

import base64
import re
from pathlib import Path

from ndforge.errors import InputError
from ndforge.textfiles import named_file, read_text

# The key in the example stacks. Its 32 bytes are a sentence, so nobody holds a private half.
EXAMPLE_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIG5kZm9yZ2UgZXhhbXBsZSBrZXk6IHJlcGxhY2UgbWUh"

_AZURE_TYPES = ("ssh-ed25519", "ssh-rsa")
_MIN_RSA_BITS = 2048
_MAKE_ONE = "make one with `ssh-keygen -t ed25519`"
_OPENSSH = re.compile(r"(?:^|\s)(?:ssh|ecdsa|sk)-\S+\s+(AAAA\S*)")
_PUTTY = re.compile(r"BEGIN SSH2 PUBLIC KEY ----\s*\n(.*?)---- END", re.DOTALL)


def is_private(text: str) -> bool:
    return "PRIVATE KEY" in text or "PuTTY-User-Key-File" in text


def public_key(given: str, base: Path) -> str:
    """Return `type base64` without the comment, so that editing that does not rebuild the head."""
    text = given if _is_key_text(given) else read_text(named_file(given, base), lossy=True)
    if is_private(text):
        raise InputError(
            "this is a private key",
            fix="give the public half, the file that ends in .pub; if the private key was "
            "committed or shared, replace it",
        )
    blobs = _OPENSSH.findall(text) or [_putty_blob(body) for body in _PUTTY.findall(text)]
    if len(blobs) > 1:
        raise InputError(f"this holds {len(blobs)} keys", fix="give one key")
    if not blobs:
        raise InputError(
            "this is not an OpenSSH public key",
            fix=f"give a line that starts with ssh-ed25519 or ssh-rsa, or {_MAKE_ONE}",
        )
    return _checked(blobs[0])


def _is_key_text(given: str) -> bool:
    return "\n" in given.strip() or is_private(given) or bool(re.search(r"(^|\s)AAAA", given))


def _putty_blob(body: str) -> str:
    """The base64 in an RFC 4716 file, a format that `cryptography` does not read."""
    lines = re.sub(r"\\\s*\n", "", body).splitlines()  # a backslash continues a header
    return "".join(line.strip() for line in lines if ":" not in line)


def _checked(blob: str) -> str:
    # The library is slow to import, and many commands read no key.
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
    from cryptography.hazmat.primitives.serialization import load_ssh_public_key

    try:
        # PuTTY's form names the type only in the key itself, after four bytes of length.
        data = base64.b64decode(blob, validate=True)
        kind = data[4 : 4 + int.from_bytes(data[:4])].decode("ascii")
        is_other_type = kind not in _AZURE_TYPES and len(data) > 4 + len(kind)
        key = None if is_other_type else load_ssh_public_key(f"{kind} {blob}".encode())
    except (ValueError, UnsupportedAlgorithm):
        raise InputError(
            "this key is cut short or damaged", fix="copy the whole line again"
        ) from None
    if key is None:
        raise InputError(f"Azure takes ED25519 and RSA keys, not {kind}", fix=_MAKE_ONE)
    if isinstance(key, RSAPublicKey) and key.key_size < _MIN_RSA_BITS:
        raise InputError(
            f"this RSA key has {key.key_size} bits, and Azure wants {_MIN_RSA_BITS}", fix=_MAKE_ONE
        )
    return f"{kind} {blob}"
