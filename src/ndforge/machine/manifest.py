"""What a machine should hold, in a form that Azure gives back.

Azure never returns custom data, but it does return user data, and changes that on a running
machine. So `status` and `node sync` learn from there what was last deployed, and need no stack.
cloud-init reads user data only on a machine that has no custom data.
"""

import base64
import gzip
import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass

from ndforge.errors import NdforgeError
from ndforge_node import install, sync
from ndforge_node.site import SITE_FILE

FORMAT = 1
FIRST_BOOT_FILE = "/etc/ndforge/first-boot"
RELEASE_FILE = str(install.RELEASE_FILE)
SYNC_UNFINISHED_FILE = str(sync.UNFINISHED_FILE)


@dataclass(frozen=True)
class Manifest:
    files: Mapping[str, str]  # by path
    agent: str  # its release
    first_boot: str = ""  # a digest of the settings that only a fresh disk takes
    has_secrets: bool = False  # which the manifest never holds

    @property
    def has_repair_loop(self) -> bool:
        return "repair_key" in json.loads(self.files.get(str(SITE_FILE), "{}"))

    def to_json(self) -> str:
        return json.dumps({"format": FORMAT, **asdict(self)}, sort_keys=True)

    @classmethod
    def decode(cls, user_data: str) -> "Manifest":
        try:
            stored = json.loads(gzip.decompress(base64.b64decode(user_data)))
            if stored["format"] == FORMAT:
                return cls(
                    dict(stored["files"]),
                    stored["agent"],
                    stored["first_boot"],
                    stored.get("has_secrets", False),
                )
        except (EOFError, KeyError, OSError, TypeError, ValueError, zlib.error):
            pass
        raise NdforgeError(
            "the machines' user data is someone else's, or from a newer ndforge",
            fix="use the ndforge that deployed the cluster, or run `ndforge up`",
        )
