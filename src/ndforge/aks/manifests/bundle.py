"""The agent's code as a ConfigMap: one zip file, which a stock Python runs as it is."""

import base64

from ndforge.aks.manifests.documents import Document, Json, document
from ndforge.machine import archive

_NAME = "ndforge-agent"
_FOLDER = "/opt/ndforge"
_FILE = "agent.zip"

COMMAND = ("python3", "-I", "-u", f"{_FOLDER}/{_FILE}")
VOLUME: Json = {"name": _NAME, "configMap": {"name": _NAME}}
MOUNT: Json = {"name": _NAME, "mountPath": _FOLDER, "readOnly": True}


def config_map(namespace: str | None) -> Document:
    data = {_FILE: base64.b64encode(archive.for_kubernetes()).decode()}
    return document("v1", "ConfigMap", _NAME, namespace=namespace, binaryData=data)
