"""The identity that the cluster's machines act as."""

import uuid
from enum import Enum

import pulumi
from pulumi_azure_native import authorization, managedidentity

from ndforge.arm.ids import ResourceId
from ndforge.arm.properties import Properties
from ndforge.spec import BaseSpec
from ndforge_components.base import Component, plain_errors
from ndforge_components.live import Provider


class BlobRole(Enum):
    """Azure's built-in roles for blob data. Neither can manage the account or read its keys."""

    READER = "2a2b9908-6ea1-4ae2-8e65-a410df84e7d1"
    CONTRIBUTOR = "ba92f5b4-2d11-453d-a403-e96b0029c9fe"


class Identity(Component):
    """A user-assigned identity, new or existing, with no rights until `grant` gives them."""

    def __init__(
        self,
        name: str,
        spec: BaseSpec,
        *,
        resource_group: pulumi.Input[str],
        existing_id: pulumi.Input[str] | None = None,
        azure_name: str | None = None,
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("Identity", name, spec, opts)
        self._prefix = name
        if existing_id is None:
            identity = managedidentity.UserAssignedIdentity(
                f"{name}-identity",
                resource_name_=azure_name or self.names.identity,
                **self.child_in(resource_group),
            )
        else:
            identity = managedidentity.UserAssignedIdentity.get(
                f"{name}-existing-identity", existing_id, self.child()
            )
        # A preview leaves the id of a read unknown, and would show every machine as changed.
        self.identity_id = pulumi.Output.from_input(
            identity.id if existing_id is None else existing_id
        )
        self.client_id = identity.client_id
        self.principal_id = identity.principal_id
        if existing_id is None and pulumi.runtime.is_dry_run():
            # When its tags change the provider previews these as unknown, though they never
            # change, and the plan would show every role assignment as replaced.
            live = identity.id.apply(self._read)
            self.client_id = live.apply(lambda got: got.get("clientId") or identity.client_id)
            self.principal_id = live.apply(
                lambda got: got.get("principalId") or identity.principal_id
            )
        self.register_outputs({"identityId": self.identity_id, "clientId": self.client_id})

    def _read(self, identity_id: str) -> Properties:
        with plain_errors():
            return Provider(self.child()).read(ResourceId.parse(identity_id)) or {}

    def grant(
        self, key: str, role: BlobRole, scope: pulumi.Input[str]
    ) -> "authorization.RoleAssignment":
        """Assign a role on one account or container. `key` names the assignment in the state."""
        # Without the type, Azure looks the new principal up before it has replicated.
        name = f"{self._prefix}-{key}-role"
        return assign(name, role, scope, self.principal_id, "ServicePrincipal", self.child())


def assign(
    name: str,
    role: BlobRole | pulumi.Input[str],
    scope: pulumi.Input[str],
    principal_id: pulumi.Input[str],
    principal_type: str | None,
    opts: pulumi.ResourceOptions,
    generation: pulumi.Input[str] = "",
) -> "authorization.RoleAssignment":
    """`generation` tells a resource from the one that it replaces, whose roles went with it."""
    role_id = role.value if isinstance(role, BlobRole) else role
    scope_id = pulumi.Output.from_input(scope)
    # Azure refuses the same assignment under a second name, so the name follows from it.
    assignment = pulumi.Output.format("{}|{}|{}{}", scope_id, principal_id, role_id, generation)
    subscription = scope_id.apply(lambda text: text.split("/")[2])
    return authorization.RoleAssignment(
        name,
        role_assignment_name=assignment.apply(
            lambda text: str(uuid.uuid5(uuid.NAMESPACE_URL, text.lower()))
        ),
        scope=scope_id,
        principal_id=principal_id,
        principal_type=principal_type,
        role_definition_id=pulumi.Output.format(
            "/subscriptions/{}/providers/Microsoft.Authorization/roleDefinitions/{}",
            subscription,
            role_id,
        ),
        opts=opts,
    )
