"""May the deploying identity assign the roles that the cluster needs?

Contributor may create everything else, so without this check a deployment fails halfway.
"""

import shlex
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from ndforge import naming
from ndforge.arm.client import ArmClient
from ndforge.arm.errors import ArmError, means_absent
from ndforge.preflight.judge import unread
from ndforge.spec import ClusterSpec
from ndforge_node.findings import Finding, Status

_ASSIGN_ROLES = "microsoft.authorization/roleassignments/write"
_SUBJECT = "the right to assign roles"


def may_assign_roles(permissions: Iterable[Any]) -> bool:
    """Each entry is one role: its `notActions` take away from its own `actions` alone."""

    def covers(patterns: list[str] | None) -> bool:
        return any(fnmatchcase(_ASSIGN_ROLES, pattern.lower()) for pattern in patterns or ())

    return any(covers(p.get("actions")) and not covers(p.get("notActions")) for p in permissions)


def check_rights(spec: ClusterSpec, names: naming.Names, azure: ArmClient) -> Finding:
    try:
        subscription = azure.subscription_id()
        group = (
            f"{subscription}/resourceGroups/{spec.storage_resource_group or names.storage_group}"
        )
        scope = spec.storage_account_id or group
        try:
            allowed = may_assign_roles(azure.permissions(scope))
        except ArmError as error:
            if scope != group or not means_absent(error.code):
                raise
            # A group that is yet to be made inherits its rights.
            scope = subscription
            allowed = may_assign_roles(azure.permissions(scope))
    except ArmError as error:
        return unread(_SUBJECT, error)
    if allowed:
        return Finding("assign-roles", Status.PASS, _SUBJECT, f"held on {scope}")
    message = f"this identity lacks it on {scope}, so the nodes could not use their storage"
    return Finding(
        "assign-roles", Status.FAIL, _SUBJECT, message, _grants(spec, names, group, scope)
    )


def _grants(spec: ClusterSpec, names: naming.Names, storage_group: str, scope: str) -> str:
    account = spec.storage_account_id or (
        f"{storage_group}/providers/Microsoft.Storage/storageAccounts/"
        + naming.storage_account(names.cluster, storage_group)
    )
    identity = ["--ids", spec.identity_id or ""]
    if not spec.identity_id:
        identity = ["-g", spec.resource_group or names.resource_group, "-n", names.identity]
    principal = f"$(az identity show {shlex.join(identity)} --query principalId -o tsv)"
    data_role = "Contributor" if spec.data_access == "write" else "Reader"
    lines = [
        "have an Owner give it to you:",
        _assignment("YOUR_ID", "Role Based Access Control Administrator", scope),
        "or set ndforge:assignRoles: false, and after `up` have an Owner run:",
    ]
    for container, role in [(naming.CHECKPOINTS, "Contributor"), (naming.DATA, data_role)]:
        target = f"{account}/blobServices/default/containers/{container}"
        lines.append(_assignment(f'"{principal}"', f"Storage Blob Data {role}", target))
    return "\n".join(lines)


def _assignment(assignee: str, role: str, scope: str) -> str:
    arguments = shlex.join(["--role", role, "--scope", scope])
    return f"az role assignment create --assignee {assignee} {arguments}"
