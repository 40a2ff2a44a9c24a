"""SSH public keys, from a path or from text, in the one form that Azure takes."""

import base64
import binascii
import re
from pathlib import Path

from ndforge.errors import InputError
from ndforge.textfiles import named_file, read_text

# The key in the example stacks. Its 32 bytes are a sentence, so nobody holds a private half.
EXAMPLE_KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIG5kZm9yZ2UgZXhhbXBsZSBrZXk6IHJlcGxhY2UgbWUh"

_MIN_RSA_BITS = 2048
_MAKE_ONE = "make one with `ssh-keygen -t ed25519`"
_OPENSSH = re.compile(r"(?:^|\s)(?:ssh|ecdsa|sk)-\S+\s+(AAAA\S*)")
_PUTTY = re.compile(r"BEGIN SSH2 PUBLIC KEY ----\n(.*?)---- END", re.DOTALL)


def is_private(text: str) -> bool:
    return "PRIVATE KEY" in text or "PuTTY-User-Key-File" in text


def public_key(given: str, base: Path) -> str:
    """`type base64`, without the comment: a changed key rebuilds the head, a comment must not."""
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
    return f"{_accepted_type(blobs[0])} {blobs[0]}"


def _is_key_text(given: str) -> bool:
    return "\n" in given.strip() or is_private(given) or bool(re.search(r"(^|\s)AAAA", given))


def _putty_blob(body: str) -> str:
    lines = body.replace("\\\n", "").splitlines()
    return "".join(line.strip() for line in lines if ":" not in line)


def _accepted_type(blob: str) -> str:
    match _fields(blob):
        case [b"ssh-ed25519", point] if len(point) == 32:
            return "ssh-ed25519"
        case [b"ssh-rsa", _, modulus]:
            bits = int.from_bytes(modulus).bit_length()
            if bits < _MIN_RSA_BITS:
                raise InputError(
                    f"this RSA key has {bits} bits, and Azure wants {_MIN_RSA_BITS}", fix=_MAKE_ONE
                )
            return "ssh-rsa"
        case [kind, *_] if kind not in (b"ssh-ed25519", b"ssh-rsa"):
            name = kind.decode(errors="replace")
            raise InputError(f"Azure takes ED25519 and RSA keys, not {name}", fix=_MAKE_ONE)
    raise InputError("this key is cut short or damaged", fix="copy the whole line again")


def _fields(blob: str) -> list[bytes]:
    """The length-prefixed strings of a key (RFC 4253), or none if they do not add up."""
    try:
        data = base64.b64decode(blob, validate=True)
    except (binascii.Error, ValueError):
        return []
    fields = []
    while data:
        end = 4 + int.from_bytes(data[:4])
        if end > len(data):
            return []
        fields.append(data[4:end])
        data = data[end:]
    return fields
