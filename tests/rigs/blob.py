"""The Blob rig: Azurite, and the real azcopy. `make test-cluster` installs both."""

import base64
import contextlib
import hashlib
import hmac
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlencode
from urllib.request import ProxyHandler, Request, build_opener
from xml.etree import ElementTree

from support import outside

TOOLS = outside.ROOT / ".venv" / "blob"
ACCOUNT = "ndforge"
_SERVER = TOOLS / "node_modules/azurite/dist/src/blob/main.js"
_KEY = b"a key that only this emulator accepts"
_VERSION = "2019-12-12"


def environment():
    """This process's variables, with azcopy on PATH and no way for it to sign in."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("AZCOPY_")}
    return {**kept, "PATH": f"{TOOLS}{os.pathsep}{os.environ['PATH']}"}


def sas(permissions="rwdlac"):
    """A token for the whole account."""
    grant = {"sp": permissions, "ss": "b", "srt": "sco", "se": "2099-01-01T00:00:00Z"}
    signed = [ACCOUNT, permissions, "b", "sco", "", grant["se"], "", "", _VERSION, ""]
    signature = hmac.digest(_KEY, "\n".join(signed).encode(), hashlib.sha256)
    return urlencode({**grant, "sv": _VERSION, "sig": base64.b64encode(signature)})


@dataclass(frozen=True)
class Azurite:
    """Paths are CONTAINER or CONTAINER/NAME."""

    endpoint: str

    def url(self, path, permissions="rwdlac"):
        return f"{self.endpoint}/{quote(path)}?{sas(permissions)}"

    def container(self, name):
        """Create it, and return its SAS URL."""
        self._send("PUT", f"{self.url(name)}&restype=container")
        return self.url(name)

    def names(self, container):
        page = self._send("GET", f"{self.url(container)}&restype=container&comp=list")
        return [blob.findtext("Name") for blob in ElementTree.fromstring(page).iter("Blob")]

    def read(self, path):
        return self._send("GET", self.url(path))

    def write(self, path, content, headers=()):
        self._send("PUT", self.url(path), content, {"x-ms-blob-type": "BlockBlob", **dict(headers)})

    def write_in_blocks(self, path, content, headers=()):
        """Unlike `write`, this lets a wrong MD5 through."""
        self._send("PUT", f"{self.url(path)}&comp=block&blockid=AAAA", content)
        blocks = b"<BlockList><Latest>AAAA</Latest></BlockList>"
        self._send("PUT", f"{self.url(path)}&comp=blocklist", blocks, headers)

    def delete(self, path):
        self._send("DELETE", self.url(path))

    def _send(self, method, url, content=None, headers=()):
        headers = {"Content-Type": "application/octet-stream", **dict(headers)}
        request = Request(url, content, headers, method=method)
        with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
            return response.read()


@contextlib.contextmanager
def azurite(host="127.0.0.1", flags=()):
    """Serve an empty account on a free port of this address."""
    if not (_SERVER.exists() and (TOOLS / "azcopy").exists()):
        outside.missing_rig("Azurite and azcopy are not installed: run `make .venv/blob/.ready`")
    with tempfile.TemporaryDirectory(prefix="azurite-") as data:
        command = [outside.program("node"), _SERVER, "--blobHost", host, "--blobPort", "0", *flags]
        command += ["--location", Path(data), "--silent", "--disableTelemetry"]
        command += ["--skipApiVersionCheck", "--disableProductStyleUrl"]
        env = {**os.environ, "AZURITE_ACCOUNTS": f"{ACCOUNT}:{base64.b64encode(_KEY).decode()}"}
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
            try:
                for line in server.stdout:
                    if listening := re.search(r"successfully listens on (\S+)", line):
                        yield Azurite(f"{listening[1]}/{ACCOUNT}")
                        return
                raise RuntimeError("Azurite did not start")
            finally:
                server.kill()
