"""The three calls that the agent makes to the API server, as its pod's service account."""

from __future__ import annotations

import contextlib
import json
import ssl
import time
from collections.abc import Mapping
from http import HTTPStatus
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any

from ndforge_node.kubernetes.cordon import Notice
from ndforge_node.kubernetes.node import MANAGER, KubernetesNode

ACCOUNT_DIR = Path("/var/run/secrets/kubernetes.io/serviceaccount")
EVENT_NAMESPACE = "default"  # the only one for events of an object that has none

_TIMEOUT_SECONDS = 10
_MAX_EVENT_CHARACTERS = 1024


class ApiError(Exception):
    """The call may or may not have taken effect. Asking again later may work."""


class ConflictError(ApiError):
    """The node changed since it was read."""


class NodeApi:
    def __init__(self, name: str, host: str, port: int, account_dir: Path) -> None:
        self._name = name
        self._host, self._port = host, port
        self._account_dir = account_dir

    def read(self) -> KubernetesNode:
        document = self._request("GET", f"/api/v1/nodes/{self._name}")
        try:
            return KubernetesNode.parse(document)
        except (AttributeError, KeyError, TypeError) as error:
            raise ApiError(f"the API server's reply is no node: {error!r}") from None

    def patch(self, changes: Mapping[str, object]) -> None:
        path = f"/api/v1/nodes/{self._name}?fieldManager={MANAGER}"
        self._request("PATCH", path, changes, "application/merge-patch+json")

    def announce(self, notice: Notice) -> None:
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        # As the kubelet does: `kubectl describe node` looks for the name in place of the uid.
        node = {"apiVersion": "v1", "kind": "Node", "name": self._name, "uid": self._name}
        event = {
            "metadata": {"generateName": f"{self._name}-"},
            "involvedObject": node,
            "type": "Warning" if notice.is_warning else "Normal",
            "reason": notice.reason,
            "message": notice.message[:_MAX_EVENT_CHARACTERS],
            "source": {"component": MANAGER, "host": self._name},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        self._request("POST", f"/api/v1/namespaces/{EVENT_NAMESPACE}/events", event)

    def _request(
        self, method: str, path: str, body: object = None, kind: str = "application/json"
    ) -> Any:
        try:
            # Read each time, as the kubelet replaces the token before it expires.
            token = (self._account_dir / "token").read_text().strip()
            headers = {"Authorization": f"Bearer {token}", "Content-Type": kind}
            with contextlib.closing(self._connect()) as connection:
                connection.request(method, path, json.dumps(body) if body else None, headers)
                with connection.getresponse() as response:
                    reply = response.read()
            if response.status < HTTPStatus.MULTIPLE_CHOICES:
                return json.loads(reply)
        except (HTTPException, OSError, ValueError) as error:
            raise ApiError(f"no answer from the API server: {error}") from None
        refusal = ConflictError if response.status == HTTPStatus.CONFLICT else ApiError
        raise refusal(f"the API server answered {response.status} to {method}: {_why(reply)}")

    def _connect(self) -> HTTPSConnection:
        trust = ssl.create_default_context(cafile=str(self._account_dir / "ca.crt"))
        # Python 3.13 alone refuses certificates without key identifiers, as older clusters have.
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
        return HTTPSConnection(self._host, self._port, timeout=_TIMEOUT_SECONDS, context=trust)


def _why(reply: bytes) -> str:
    try:
        return str(json.loads(reply)["message"])
    except (KeyError, TypeError, ValueError):
        return repr(reply[:200])
