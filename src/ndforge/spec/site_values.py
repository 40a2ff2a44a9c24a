"""The keys `home` and `lustre`, the mirrors and Slurm's version, as people type them."""

import re
from ipaddress import IPv4Address

from ndforge import values
from ndforge.errors import InputError

AZURE_FILES = "azure-files"
NO_HOME = "none"


def home(given: object) -> str:
    text = str(given).strip()
    plain = re.sub(r"[\s_-]", "", text.lower())
    if plain in ("none", "false", "off"):
        return NO_HOME
    if plain == "azurefiles":
        return AZURE_FILES
    if not re.fullmatch(r"\w[\w.-]*:/[\w./@+-]*", text, re.ASCII) or len(text) > 256:
        raise InputError(
            "this is not a home", fix=f"give {AZURE_FILES}, {NO_HOME}, or an export: 10.0.0.4:/home"
        )
    return re.sub(r"(?<!:)/+$", "", text)


def nfs_options(given: str) -> str:
    if not re.fullmatch(r"[\w.=:]+(,[\w.=:]+)*", options := given.replace(" ", ""), re.ASCII):
        raise InputError("these are not mount options", fix="write them like vers=3,nconnect=8")
    return options


def lustre(given: object) -> dict[str, str]:
    """Each mount point with its source. The portal shows the address alone, or the whole source."""
    mounts = {}
    for path, source in values.text_map(given).items():
        address, _, name = source.strip().partition("@tcp:/")
        try:
            IPv4Address(address)
        except ValueError:
            name = "?"
        if not re.fullmatch(r"[\w/-]*", name, re.ASCII):
            raise InputError(
                f"{source} is not the address of a Lustre file system",
                fix="write lines such as `/lustre: 10.0.0.4`, with its MGS address",
            )
        mounts[values.mount_path(path, "/lustre")] = f"{address}@tcp:/{name or 'lustrefs'}"
    return mounts


def mirror(given: str) -> str:
    if not re.fullmatch(r"https?://[\w.-]+(:\d+)?(/[\w.~%+/-]*)?", given, re.ASCII):
        raise InputError(
            "this is not a plain URL",
            fix="give one such as https://mirror.example.com/path, with no password or token: "
            "every user of a node can read it",
        )
    return given.rstrip("/")


def slurm_version(given: str) -> str:
    if not re.fullmatch(r"\d\d\.\d\d\.\d+", given, re.ASCII):
        raise InputError("this is not a Slurm release", fix="give three numbers, such as 25.11.5")
    return given
