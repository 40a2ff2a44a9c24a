"""Rules on the MIG settings of AKS pools."""

from collections.abc import Sequence

from ndforge.catalogue.mig import aks, layouts
from ndforge.catalogue.mig.profiles import GPUS, Gpu, Profile
from ndforge.catalogue.mig.sizes import mig_size
from ndforge.errors import InputError
from ndforge.placement import UNKNOWN, Unknown
from ndforge_node.findings import Status
from ndforge_policies.maybe import Breach, breach_if, is_set
from ndforge_policies.pools import NodePool
from ndforge_policies.rule import Context, Rule


def _size_breach(pool: NodePool, _context: Context) -> Breach:
    def on_size(size: str | Unknown) -> Breach:
        if size is UNKNOWN:
            return UNKNOWN
        lacking = f"it asks for MIG, and AKS offers none on {size or 'its default size'}"
        return None if _gpu(size) else breach_if(pool.has_mig, message=lacking)

    return None if pool.has_mig is False else _worst(*(on_size(size) for size, _ in pool.nodes))


def _layout_breach(pool: NodePool, _context: Context) -> Breach:
    if pool.has_mig is False:
        return None
    uniform, layout = pool.mig_profile, pool.mig_layout
    # A list that is unknown as a whole may yet be empty, and what it lists may yet be absent.
    known = [name for name in layout if name is not UNKNOWN]
    has_one, has_several = (
        True if len(known) >= count else UNKNOWN if UNKNOWN in layout else False for count in (1, 2)
    )
    both = "it has both gpuInstanceProfile and migProfiles, which exclude each other"
    several = "its strategy is Single, which takes exactly one profile"
    return _worst(
        breach_if(is_set(uniform), has_one, message=both),
        breach_if(pool.has_mig_strategy("single"), has_several, message=several),
        *(_placed_on(size, layout) for size, _ in pool.nodes),
        *(_placed_on(size, [uniform]) for size, _ in pool.nodes if uniform),
    )


def _worst(*breaches: Breach) -> Breach:
    """Return the first breach that is certain, so that no unknown value hides it."""
    found = [breach for breach in breaches if breach is not None]
    return min(found, key=lambda breach: breach is UNKNOWN, default=None)


def _placed_on(size: str | Unknown, names: Sequence[object]) -> Breach:
    """Profiles that fit no GPU are a breach even while the size or other profiles are unknown."""
    gpus = list(GPUS.values()) if size is UNKNOWN else list(filter(None, [_gpu(size)]))
    known = [str(name) for name in names if name is not UNKNOWN]
    problems = [_problem(gpu, known) for gpu in gpus]
    if problems and all(problems):
        return problems[0]
    return UNKNOWN if gpus and (UNKNOWN in names or any(problems)) else None


def _problem(gpu: Gpu, names: Sequence[str]) -> str | None:
    offered = aks.offered(gpu)
    by_name = {_spelt([profile]).lower(): profile for profile in offered}
    if strange := [name for name in names if name.lower() not in by_name]:
        return f"{strange[0]!a} is not one of AKS's profiles: {_spelt(offered)}"
    layout = layouts.ordered(by_name[name.lower()] for name in names)
    if layouts.place(layout) is not None:
        return None
    [nearest] = layouts.nearest(layout, offered, limit=1)
    return (
        f"no GPU holds {_spelt(layout)}: {layouts.why_not(layout)}. "
        f"The nearest layout that fits is {_spelt(nearest)}"
    )


def _spelt(profiles: Sequence[Profile]) -> str:
    return ", ".join(filter(None, map(aks.profile_name, profiles)))


def _gpu(size: str) -> Gpu | None:
    try:
        return mig_size(size).gpu
    except InputError:
        return None


RULES = (
    Rule(
        id="mig-size",
        status=Status.FAIL,
        catches="an AKS pool with `gpuInstanceProfile`, `migStrategy` or `migProfiles` on a size "
        "where AKS offers no MIG",
        why="AKS partitions only A100, H100 and H200 GPUs",
        fix="use a size such as Standard_NC24ads_A100_v4, or remove the MIG settings",
        on_pools=_size_breach,
    ),
    Rule(
        id="mig-layout",
        status=Status.FAIL,
        catches="an AKS pool whose MIG profiles do not fit one GPU, are not among AKS's, are "
        "several under the Single strategy, or are in both `gpuInstanceProfile` and `migProfiles`",
        why="each instance needs free memory slots at a fixed start, and a pool's layout can "
        "never be changed",
        fix="use a layout that `ndforge plan mig` accepts",
        on_pools=_layout_breach,
    ),
)
