"""Read Azure through the Pulumi provider, so that reads use the identity that deploys."""

import re
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import pulumi
from azure.core.credentials import AccessToken

from ndforge.arm import ids
from ndforge.arm.client import ArmClient
from ndforge.arm.errors import ArmError, codes_in, means_absent
from ndforge.arm.ids import ResourceId
from ndforge.arm.login import AmbientLogin, Login
from ndforge.arm.properties import Properties
from ndforge.preflight.gather import DEADLINE_SECONDS
from ndforge_components.base import Component, failures, plain_errors, refuse, warn
from ndforge_node.findings import Finding, Status

_PACKAGE = "azure-native"
# Each type's function, and its arguments for the names in a resource id.
_FUNCTIONS = {
    ids.SCALE_SET: ("compute:getVirtualMachineScaleSet", ["vmScaleSetName"]),
    ids.VIRTUAL_MACHINE: ("compute:getVirtualMachine", ["vmName"]),
    ids.VIRTUAL_NETWORK: ("network:getVirtualNetwork", ["virtualNetworkName"]),
    ids.AKS_CLUSTER: ("containerservice:getManagedCluster", ["resourceName"]),
    ids.IDENTITY: ("managedidentity:getUserAssignedIdentity", ["resourceName"]),
}
_GETTERS = {resource_type.lower(): getter for resource_type, getter in _FUNCTIONS.items()}


def stack_config() -> dict[str, Any]:
    """The whole config, as `pulumi.Config` cannot list keys and so cannot notice a misspelt one."""
    return pulumi.runtime.config.get_config_env() | pulumi.runtime.config.CONFIG.get()


class Provider:
    """The azure-native provider that a resource with these options would get."""

    def __init__(self, opts: pulumi.ResourceOptions | None) -> None:
        self._explicit = _explicit_provider(opts or pulumi.ResourceOptions())

    def read(self, resource: ResourceId) -> Properties | None:
        function, arguments = _GETTERS[resource.type.lower()]
        names = dict(zip(arguments, resource.names, strict=True))
        try:
            return self._invoke(function, resourceGroupName=resource.group, **names) or None
        except ArmError as error:
            if means_absent(error.code):
                return None
            raise ArmError(
                f"could not read {resource.name}, so a change might cost nodes: {error.cause}",
                fix=error.fix,
            ) from None

    def subscription(self) -> str:
        return str(self._invoke("authorization:getClientConfig").get("subscriptionId", ""))

    def arm_client(self) -> ArmClient:
        """A client for preflight, signed in as this provider is."""
        login: Login = AmbientLogin(stack_config())
        if self._explicit:
            # An explicit provider's settings are its own, so only it can say who it is.
            subscription, reply = self.subscription(), self._invoke("authorization:getClientToken")
            login = _KnownLogin(subscription, reply.get("token", ""))
        return ArmClient(login, seconds=DEADLINE_SECONDS)

    def _invoke(self, function: str, **arguments: str) -> Properties:
        options = pulumi.InvokeOptions(
            provider=self._explicit, version=version("pulumi_azure_native")
        )
        try:
            return pulumi.runtime.invoke(f"{_PACKAGE}:{function}", arguments, options).value or {}
        except Exception as error:  # the SDK raises nothing narrower
            fix = (
                "check `az login` or the ARM_* variables, and the right to read the resource group"
            )
            code = next(iter(codes_in(str(error))), "")
            raise ArmError(str(error).strip(), fix=fix, code=code) from None


@dataclass(frozen=True)
class _KnownLogin:
    subscription_guid: str
    token: str = field(repr=False)

    def subscription(self) -> str:
        return self.subscription_guid

    def get_token(self, scope: str) -> AccessToken:
        # The provider gives no expiry, and preflight ends long before any token does.
        return AccessToken(self.token, int(time.time()) + 3600)


def guarded_group(
    component: Component,
    group: pulumi.Input[str],
    resource_type: str,
    name: str,
    judge: Callable[[Properties | None, str], Iterable[Finding]],
) -> pulumi.Output[str]:
    """The group's name, released only once `judge` accepts the change to the running resource."""

    def check(group_name: str) -> str:
        with plain_errors():
            live = Provider(component.child()).read(ResourceId.own(group_name, resource_type, name))
            findings = list(judge(live, name))
        refuse(failures(findings))
        warn(findings, component)
        return group_name

    return pulumi.Output.from_input(group).apply(check)


def guarded_subnet(component: Component, subnet_id: pulumi.Input[str]) -> pulumi.Output[str]:
    """The subnet's id, released only if the provider works in the subnet's own subscription.

    One `az account set` points the provider elsewhere, where it would find no machines to guard.
    """

    def check(resource_id: str) -> str:
        of_subnet = re.match("(?i)/subscriptions/([^/]+)/", resource_id)
        with plain_errors():
            in_use = Provider(component.child()).subscription()
        if of_subnet and in_use and of_subnet[1].lower() != in_use.lower():
            message = f"the cluster's network is in {of_subnet[1]}, and you are working in {in_use}"
            fix = f"run `pulumi config set azure-native:subscriptionId {of_subnet[1]}`"
            refuse([Finding("move", Status.FAIL, "subscription", message, fix)])
        return resource_id

    return pulumi.Output.from_input(subnet_id).apply(check)


def _explicit_provider(opts: pulumi.ResourceOptions) -> pulumi.ProviderResource | None:
    listed = opts.providers.values() if isinstance(opts.providers, Mapping) else opts.providers
    inherited = opts.parent.get_provider(f"{_PACKAGE}:index:Provider") if opts.parent else None
    candidates = [opts.provider, *(listed or ()), inherited]
    return next((each for each in candidates if each and each.package == _PACKAGE), None)
