"""The key that Slurm's machines know each other by."""

import pulumi
import pulumi_random

_KEY_BYTES = 96


def munge_key(name: str, opts: pulumi.ResourceOptions | None = None) -> pulumi.Output[str]:
    """A secret that is made once, and kept in the state."""
    random = pulumi_random.RandomBytes(f"{name}-munge-key", length=_KEY_BYTES, opts=opts)
    return pulumi.Output.secret(random.base64)
