"""The shared home: an Azure Files NFS share that outlives the cluster."""

import pulumi
from pulumi_azure_native import storage

from ndforge import naming
from ndforge.spec import ClusterSpec
from ndforge_components.base import Component
from ndforge_components.storage import kept_account, kept_group


class Home(Component):
    """Protected and free of any network, like `Storage`. NFS needs an account of its own kind."""

    def __init__(
        self, name: str, spec: ClusterSpec, *, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("Home", name, spec, opts)
        group = kept_group(self, name, spec, "home", self.names.home_group)
        self.account = storage.StorageAccount(
            f"{name}-home",
            kind="FileStorage",
            sku={"name": "Premium_LRS"},
            # The kernel's NFS client cannot mount an account that demands secure transfer.
            enable_https_traffic_only=False,
            **kept_account(self, group, self.names.home_group),
        )
        self.share = storage.FileShare(
            f"{name}-home-share",
            share_name=naming.HOME_SHARE,
            account_name=self.account.name,
            resource_group_name=group.name,
            enabled_protocols="NFS",
            root_squash="NoRootSquash",
            share_quota=spec.home_gb,
            opts=self.child(protect=True),
        )
        self.account_id = self.account.id
        self.register_outputs({"accountId": self.account_id})

    def export(self, address: pulumi.Input[str | None] = None) -> pulumi.Output[str]:
        """What to mount: by the account's name, or by an endpoint's address if one is given."""
        by_name = pulumi.Output.format("{}.file.core.windows.net", self.account.name)
        host = pulumi.Output.all(address, by_name).apply(lambda hosts: hosts[0] or hosts[1])
        return pulumi.Output.format("{}:/{}/{}", host, self.account.name, self.share.name)
