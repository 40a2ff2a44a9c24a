"""The virtual network: one private subnet that reaches out through a NAT gateway."""

from ipaddress import IPv4Network

import pulumi
from pulumi_azure_native import network

from ndforge import addresses, naming
from ndforge.spec import HeadSpec, NetworkSpec
from ndforge_components.base import Component

_EXEMPTION = {"ndforge-exempt-no-ssh-from-anywhere": "allowSshFromAnywhere is set"}


def ssh_rule(
    name: str,
    access: str,
    priority: int,
    sources: tuple[IPv4Network, ...] | pulumi.Input[str] = "*",
) -> "network.SecurityRuleArgs":
    """An inbound rule for port 22, from ranges or from one address."""
    ranges = [str(source) for source in sources] if isinstance(sources, tuple) else None
    return network.SecurityRuleArgs(
        name=name,
        access=access,
        priority=priority,
        direction="Inbound",
        protocol="Tcp",
        source_address_prefix=None if isinstance(sources, tuple) else sources,
        source_address_prefixes=ranges,
        source_port_range="*",
        destination_address_prefix="*",
        destination_port_range="22",
    )


def security_group(
    owner: Component,
    name: str,
    azure_name: str,
    spec: NetworkSpec | HeadSpec,
    resource_group: pulumi.Input[str],
    *more_rules: "network.SecurityRuleArgs",
) -> "network.NetworkSecurityGroup":
    """Admits SSH from `ssh_from`. A tag tells the policy pack if that is the world on purpose."""
    rules = [ssh_rule("ssh", "Allow", 100, spec.ssh_from)] if spec.ssh_from else []
    return network.NetworkSecurityGroup(
        name,
        network_security_group_name=azure_name,
        security_rules=[*rules, *more_rules],
        **owner.child_in(resource_group, _EXEMPTION if addresses.is_world(spec.ssh_from) else None),
    )


def static_address(
    owner: Component, name: str, azure_name: str, resource_group: pulumi.Input[str]
) -> "network.PublicIPAddress":
    return network.PublicIPAddress(
        name,
        public_ip_address_name=azure_name,
        sku={"name": "Standard"},
        public_ip_allocation_method="Static",
        # Azure fills this in when the address is attached.
        **owner.child_in(resource_group, ignore_changes=["natGateway"]),
    )


def private_address(interface: "network.NetworkInterface") -> pulumi.Output[str]:
    return interface.ip_configurations.apply(
        lambda configurations: (configurations and configurations[0].private_ip_address) or ""
    )


class Network(Component):
    def __init__(
        self,
        name: str,
        spec: NetworkSpec,
        *,
        resource_group: pulumi.Input[str],
        opts: pulumi.ResourceOptions | None = None,
    ) -> None:
        super().__init__("Network", name, spec, opts)
        cluster = self.names.cluster
        self.virtual_network = network.VirtualNetwork(
            f"{name}-vnet",
            virtual_network_name=self.names.virtual_network,
            address_space={"address_prefixes": [str(spec.address_space)]},
            # An update that leaves a subnet out deletes it, and ours is a resource of its own.
            **self.child_in(resource_group, ignore_changes=["subnets"]),
        )
        # Azure's default rules admit the virtual network and nothing from the internet.
        self.security_group = security_group(
            self, f"{name}-nsg", f"{cluster}-nsg", spec, resource_group
        )
        outbound = static_address(self, f"{name}-nat-ip", f"{cluster}-nat-ip", resource_group)
        self.nat_gateway = network.NatGateway(
            f"{name}-nat",
            nat_gateway_name=f"{cluster}-nat",
            sku={"name": "Standard"},
            public_ip_addresses=[{"id": outbound.id}],
            **self.child_in(resource_group),
        )
        self.subnet = network.Subnet(
            f"{name}-subnet",
            subnet_name=naming.SUBNET,
            resource_group_name=resource_group,
            virtual_network_name=self.virtual_network.name,
            address_prefix=str(spec.subnet_range),
            default_outbound_access=False,
            nat_gateway={"id": self.nat_gateway.id},
            network_security_group={"id": self.security_group.id},
            opts=self.child(),
        )
        self.subnet_id = self.subnet.id
        self.virtual_network_id = self.virtual_network.id
        self.outbound_address = outbound.ip_address
        self.register_outputs(
            {"subnetId": self.subnet_id, "outboundAddress": self.outbound_address}
        )
