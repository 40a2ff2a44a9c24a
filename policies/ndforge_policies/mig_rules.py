"""Rules on the GPU partitions of AKS pools."""

from ndforge_node.findings import Status
from ndforge_policies.mig import layout_breach, size_breach
from ndforge_policies.rule import Rule, on_pools

RULES = (
    Rule(
        id="mig-size",
        status=Status.FAIL,
        catches="an AKS pool with `gpuInstanceProfile`, `migStrategy` or `migProfiles` on a size "
        "where AKS offers no MIG",
        why="AKS partitions only A100, H100 and H200 GPUs",
        fix="use a size such as Standard_NC24ads_A100_v4, or remove the MIG settings",
        check=on_pools(size_breach),
    ),
    Rule(
        id="mig-layout",
        status=Status.FAIL,
        catches="an AKS pool whose MIG profiles do not fit one GPU, are not among AKS's, are "
        "several under the Single strategy, or are in both `gpuInstanceProfile` and `migProfiles`",
        why="each instance needs free memory slots at a fixed start, and a pool's layout can "
        "never be changed",
        fix="use a layout that `ndforge plan mig` accepts",
        check=on_pools(layout_breach),
    ),
)
