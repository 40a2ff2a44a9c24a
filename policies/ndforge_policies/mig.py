"""A pool's MIG settings, judged by the catalogue's rules."""

from collections.abc import Sequence

from ndforge.catalogue.mig import aks, layouts
from ndforge.catalogue.mig.profiles import GPUS, Gpu, Profile
from ndforge.catalogue.mig.sizes import mig_size
from ndforge.errors import InputError
from ndforge.placement import UNKNOWN, Unknown
from ndforge_policies.maybe import all_of, breach_if, is_set
from ndforge_policies.pools import NodePool
from ndforge_policies.rule import Breach, Context, worst


def size_breach(pool: NodePool, _context: Context) -> Breach:
    if pool.has_mig is False:
        return None
    return worst(_on_size(pool, size) for size, _ in pool.nodes)


def _on_size(pool: NodePool, size: str | Unknown) -> Breach:
    if size is UNKNOWN:
        return UNKNOWN
    lacking = f"it asks for MIG, and AKS offers none on {size or 'its default size'}"
    return None if _gpu(size) else breach_if(pool.has_mig, lacking)


def layout_breach(pool: NodePool, _context: Context) -> Breach:
    if pool.has_mig is False:
        return None
    uniform, layout = pool.mig_profile, pool.mig_layout
    # A list that is unknown as a whole may yet be empty, and what it lists may yet be absent.
    known = [name for name in layout if name is not UNKNOWN]
    has_one, has_several = (
        True if len(known) >= count else UNKNOWN if UNKNOWN in layout else False for count in (1, 2)
    )
    return worst(
        [
            breach_if(
                all_of([is_set(uniform), has_one]),
                "it has both gpuInstanceProfile and migProfiles, which exclude each other",
            ),
            breach_if(
                all_of([pool.has_mig_strategy("single"), has_several]),
                "its strategy is Single, which takes exactly one profile",
            ),
            *(_placed_on(size, layout) for size, _ in pool.nodes),
            *(_placed_on(size, [uniform]) for size, _ in pool.nodes if uniform),
        ]
    )


def _placed_on(size: str | Unknown, names: Sequence[object]) -> Breach:
    """What cannot be placed stays so, whichever size and further profiles become known."""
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
