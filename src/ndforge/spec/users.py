"""The `users` key: the accounts that every machine has."""

import hashlib
import re
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from ndforge import values
from ndforge.errors import InputError
from ndforge.spec import sshkey
from ndforge.spec.fields import Integer, NestedModel, with_files
from ndforge.spec.teams import team_name
from ndforge_node.site import User

# A name's id is stored in the files that its user owns, so this range is fixed for good.
_DERIVED_IDS = range(20_000, 60_000)
_RESERVED_IDS = (11_100, 65_534, 65_535)  # slurm and nobody
_SYSTEM_NAMES = re.compile(
    "root|slurm|munge|nobody|nogroup|daemon|bin|sys|sync|games|man|lp|mail|news|uucp|proxy|backup"
    "|list|irc|sshd|syslog|adm|admin|sudo|disk|shadow|docker|lxd|users|staff|video|render|www-data"
)


def _name(given: object) -> str:
    name = values.linux_user(str(given))
    if _SYSTEM_NAMES.fullmatch(name):
        raise InputError(f"the system uses the name {name}", fix="choose another")
    return name


def _public_keys(given: list[str], base: Path) -> list[str]:
    if not given:
        raise InputError("the user has no SSH key", fix="give a path, a key or a list of them")
    return list(dict.fromkeys(sshkey.public_key(key, base) for key in given))


def _free_id(uid: int) -> int:
    if not 1000 <= uid < 10**9 or uid in _RESERVED_IDS:
        raise InputError(
            "a user cannot have this id",
            fix="give a number from 1000 up, other than 11100, 65534 and 65535",
        )
    return uid


class UserSpec(NestedModel):
    synonyms = dict.fromkeys(("sshpublickeys", "sshkey", "sshkeys", "key", "keys"), "sshPublicKey")

    name: Annotated[str, BeforeValidator(_name)]
    ssh_public_key: Annotated[
        list[str],
        BeforeValidator(lambda given: given if isinstance(given, list) else [given]),
        with_files(_public_keys),
    ]
    uid: Annotated[Integer, AfterValidator(_free_id)] | None = None
    sudo: bool = False
    team: Annotated[str, BeforeValidator(team_name)] | None = None

    @property
    def account(self) -> User:
        """The default id depends on the name alone, so editing the list changes no file's owner."""
        digest = hashlib.sha256(self.name.encode()).digest()
        derived = _DERIVED_IDS[int.from_bytes(digest[:4]) % len(_DERIVED_IDS)]
        return User(self.name, self.uid or derived, self.ssh_public_key, self.sudo)


def _as_list(given: object) -> object:
    if not isinstance(entries := values.from_json(given), list | tuple):
        raise InputError(
            "this is not a list of users",
            fix="write each as `- name: ada`, with an indented `sshPublicKey: keys/ada.pub` below",
        )
    return entries


def _distinct(users: tuple[UserSpec, ...]) -> tuple[UserSpec, ...]:
    owners: dict[int, str] = {}
    for user in (each.account for each in users):
        if user.name in owners.values():
            raise InputError(f"{user.name} is listed twice", fix="give one entry all the keys")
        if user.uid in owners:
            raise InputError(
                f"{owners[user.uid]} and {user.name} would both have the id {user.uid}",
                fix="give the newer of them another `uid`",
            )
        owners[user.uid] = user.name
    return users


Users = Annotated[tuple[UserSpec, ...], BeforeValidator(_as_list), AfterValidator(_distinct)]
