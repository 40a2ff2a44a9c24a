"""The repair loop's VM. Any process on a machine can use its identity, so it has no logins."""

import base64
import uuid

import pulumi
import pulumi_random
from pulumi_azure_native import authorization, compute, network

from ndforge.arm.ids import ResourceId
from ndforge.machine import repair_vm
from ndforge.machine.repair_settings import RepairSettings, public_key
from ndforge.spec import ClusterSpec
from ndforge_components import vm
from ndforge_components.base import Component, plain_errors
from ndforge_components.identity import Identity, assign
from ndforge_components.network import private_address

_ADMIN = "nobody-logs-in"
_IMAGE: "compute.ImageReferenceArgsDict" = {
    "publisher": "Canonical",
    "offer": "ubuntu-24_04-lts",
    "sku": "server",
    "version": "latest",
}


class RepairLoop(Component):
    """The head must know its key and address, and it must know the nodes. So `start` comes last."""

    def __init__(
        self,
        name: str,
        spec: ClusterSpec,
        *,
        resource_group: pulumi.Input[str],
        subnet_id: pulumi.Input[str],
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("RepairLoop", name, spec, opts)
        self._name, self._spec, self._group = f"{name}-repair", spec, resource_group
        own = self.names.repairer
        self._seed = pulumi_random.RandomBytes(f"{self._name}-key", length=32, opts=self.child())
        self.public_key = pulumi.Output.unsecret(self._seed.base64.apply(public_key))
        self._identity = Identity(
            self._name,
            spec,
            resource_group=resource_group,
            azure_name=f"{own}-identity",
            opts=self.child(),
        )
        nothing_comes_in = network.SecurityRuleArgs(
            name="nothing-comes-in",
            access="Deny",
            priority=100,
            direction="Inbound",
            protocol="*",
            source_address_prefix="*",
            source_port_range="*",
            destination_address_prefix="*",
            destination_port_range="*",
        )
        firewall = network.NetworkSecurityGroup(
            f"{self._name}-nsg",
            network_security_group_name=f"{own}-nsg",
            security_rules=[nothing_comes_in],
            **self.child_in(resource_group),
        )
        self._interface = network.NetworkInterface(
            f"{self._name}-nic",
            network_interface_name=f"{own}-nic",
            network_security_group={"id": firewall.id},
            ip_configurations=[
                network.NetworkInterfaceIPConfigurationArgs(
                    name="primary",
                    subnet=network.SubnetArgs(id=subnet_id),
                    private_ip_allocation_method="Dynamic",
                )
            ],
            **self.child_in(resource_group),
        )
        self.address = private_address(self._interface)

    def start(self, nodes: "compute.VirtualMachineScaleSet", environment: vm.Environment) -> None:
        group_id = nodes.id.apply(lambda text: text.partition("/providers/")[0])
        on_nodes = repair_vm.rights_on_the_nodes(self._spec.auto_repair)
        roles = [
            self._grant("watch", repair_vm.RIGHTS_ON_THE_GROUP, group_id, group_id),
            self._grant("mend", on_nodes, group_id, nodes.id, nodes.unique_id),
        ]
        machine = compute.VirtualMachine(
            self._name,
            vm_name=self.names.repairer,
            hardware_profile={"vm_size": self._spec.repair_size},
            os_profile={
                "computer_name": self.names.repairer,
                "admin_username": _ADMIN,
                # Azure insists on a key. Only this machine has the other half of this one.
                "linux_configuration": vm.key_only_login(_ADMIN, self.public_key),
            },
            storage_profile={
                "image_reference": _IMAGE,
                "os_disk": {
                    "create_option": "FromImage",
                    "delete_option": "Delete",
                    "managed_disk": {"storage_account_type": "StandardSSD_LRS"},
                },
            },
            network_profile={"network_interfaces": [{"id": self._interface.id, "primary": True}]},
            identity=vm.identity(self._identity.identity_id),
            diagnostics_profile={"boot_diagnostics": {"enabled": True}},
            **self.child_in(
                self._group,
                depends_on=roles,
                replace_on_changes=["osProfile", "storageProfile.imageReference"],
                delete_before_replace=True,
            ),
        )
        parts = nodes.id, self._identity.client_id, self._seed.base64, dict(environment)
        script = pulumi.Output.all(*parts).apply(lambda known: self._script(*known))
        compute.VirtualMachineExtension(
            f"{self._name}-loop",
            vm_extension_name="loop",
            vm_name=machine.name,
            **vm.custom_script(script),
            **self.child_in(self._group, retain_on_delete=True),  # it goes with the VM
        )
        self.register_outputs({"address": self.address})

    def _script(self, nodes_id: str, client_id: str, seed: str, variables: dict[str, str]) -> str:
        at, spec = ResourceId.parse(nodes_id), self._spec
        assert spec.auto_repair != "off"
        settings = RepairSettings(
            cluster=self.names.cluster,
            group=at.group,
            subscription=at.subscription,
            client_id=client_id,
            mode=spec.auto_repair,
            key_seed=seed,
            notify_command=spec.notify_command,
            environment=variables | spec.environment,
        )
        with plain_errors():
            return base64.b64encode(repair_vm.script(settings)).decode()

    def _grant(
        self,
        purpose: str,
        actions: tuple[str, ...],
        group_id: pulumi.Output[str],
        scope: pulumi.Input[str],
        generation: pulumi.Input[str] = "",
    ) -> pulumi.Resource:
        name, cluster = f"{self._name}-{purpose}", self.names.cluster
        guid = group_id.apply(
            lambda text: str(uuid.uuid5(uuid.NAMESPACE_URL, f"{text.lower()}/{cluster}/{purpose}"))
        )
        role = authorization.RoleDefinition(
            name,
            role_definition_id=guid,
            # The name must be unique in the tenant.
            role_name=pulumi.Output.format("ndforge {} {} {}", cluster, purpose, guid),
            description=f"For the repair loop of {cluster}.",
            role_type="CustomRole",
            permissions=[{"actions": list(actions)}],
            scope=group_id,
            assignable_scopes=[group_id],
            opts=self.child(),
        )
        holder, after = self._identity.principal_id, self.child(depends_on=[role])
        return assign(f"{name}-role", guid, scope, holder, "ServicePrincipal", after, generation)
