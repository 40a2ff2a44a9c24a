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
_DEFINE_ROLES = "microsoft.authorization/roledefinitions/write"
_SUBJECT = "the right to assign roles"


def may_assign_roles(permissions: Iterable[Any], action: str = _ASSIGN_ROLES) -> bool:
    """Each entry is one role: its `notActions` take away from its own `actions` alone."""

    def covers(patterns: list[str] | None) -> bool:
        return any(fnmatchcase(action, pattern.lower()) for pattern in patterns or ())

    return any(covers(p.get("actions")) and not covers(p.get("notActions")) for p in permissions)


def check_rights(spec: ClusterSpec, names: naming.Names, azure: ArmClient) -> Finding:
    try:
        subscription = azure.subscription_id()
        group = (
            f"{subscription}/resourceGroups/{spec.storage_resource_group or names.storage_group}"
        )
        scope = spec.storage_account_id or group
        scope, permissions = _permissions(azure, scope, may_be_absent=scope == group)
    except ArmError as error:
        return unread(_SUBJECT, error)
    if may_assign_roles(permissions):
        return Finding("assign-roles", Status.PASS, _SUBJECT, f"held on {scope}")
    message = f"this identity lacks it on {scope}, so the nodes could not use their storage"
    return Finding(
        "assign-roles", Status.FAIL, _SUBJECT, message, _grants(spec, names, group, scope)
    )


def check_rights_for_the_loop(spec: ClusterSpec, names: naming.Names, azure: ArmClient) -> Finding:
    """The built-in roles that may restart a VM may also delete it, so the loop has its own."""
    subject, group = "the right to define roles", spec.resource_group or names.resource_group
    try:
        scope = f"{azure.subscription_id()}/resourceGroups/{group}"
        scope, permissions = _permissions(azure, scope, may_be_absent=True)
    except ArmError as error:
        return unread(subject, error)
    if all(may_assign_roles(permissions, each) for each in (_DEFINE_ROLES, _ASSIGN_ROLES)):
        return Finding("define-roles", Status.PASS, subject, f"held on {scope}")
    message = f"this identity lacks it on {scope}, so the repair loop could not act"
    grant = _assignment("YOUR_ID", "User Access Administrator", scope)
    fix = f"remove ndforge:autoRepair, or have an Owner run:\n{grant}"
    return Finding("define-roles", Status.FAIL, subject, message, fix)


def _permissions(azure: ArmClient, scope: str, *, may_be_absent: bool) -> tuple[str, list[Any]]:
    """A group that is yet to be made inherits the subscription's."""
    try:
        return scope, list(azure.permissions(scope))
    except ArmError as error:
        if not (may_be_absent and means_absent(error.code)):
            raise
    return azure.subscription_id(), list(azure.permissions(azure.subscription_id()))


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
