"""Sizes, profiles and layouts."""

from itertools import combinations_with_replacement

import pytest

from ndforge.catalogue.mig import aks
from ndforge.catalogue.mig.layouts import every_layout, ordered, parse_layout, place, spell, why_not
from ndforge.catalogue.mig.profiles import GPUS
from ndforge.catalogue.mig.sizes import mig_size
from ndforge.catalogue.units import GIB, MIB
from ndforge.errors import InputError

A100 = GPUS["A100", 80]
PLAIN = frozenset(profile for profile in A100.profiles if not profile.media)


@pytest.mark.parametrize(
    ("sizes", "profiles"),
    [
        (
            "ND96asr_v4 ND112asr_A100_v4 ND120asr_A100_v4",
            "1g.5gb 1g.10gb 2g.10gb 3g.20gb 4g.20gb 7g.40gb",
        ),
        (
            "NC24ads_A100_v4 NC48ads_A100_v4 NC96ads_A100_v4 ND96amsr_A100_v4 ND112amsr_A100_v4 "
            "ND120amsr_A100_v4 ND96ams_A100_v4 ND96ams_v4 ND92is_H100_v5 ND92isr_H100_v5 "
            "ND96is_H100_v5 ND96isr_H100_v5 ND100is_H100_v5 ND100isr_H100_v5 ND46s_H100_v5 "
            "ND50s_H100_v5",
            "1g.10gb 1g.20gb 2g.20gb 3g.40gb 4g.40gb 7g.80gb",
        ),
        ("NC40ads_H100_v5 NC80adis_H100_v5", "1g.12gb 1g.24gb 2g.24gb 3g.47gb 4g.47gb 7g.94gb"),
        ("ND96isr_H200_v5", "1g.18gb 1g.35gb 2g.35gb 3g.71gb 4g.71gb 7g.141gb"),
    ],
)
def test_each_size_has_its_gpus_profiles(sizes, profiles):
    for name in sizes.split():
        size = mig_size(name.lower())
        plain = [profile for profile in size.gpu.profiles if not profile.media]
        assert size.name == f"Standard_{name}"
        assert size.listed is ("H200" not in name)
        assert [profile.name for profile in plain] == profiles.split()
        assert [profile.most for profile in plain] == [7, 4, 3, 2, 1, 1]


@pytest.mark.parametrize(
    ("size", "said"),
    [
        ("ND40rs_v2", "no MIG on its V100"),
        ("ND96isr_MI300X_v5", "no MIG on its MI300X"),
        ("ND128isr_NDR_GB200_v6", "no MIG on its GB200"),
        ("NC4as_T4_v3", "use an A100, H100 or H200"),
        ("D4s_v5", "no GPU"),
        ("ND24rs", "retired"),
        ("h100", "did you mean Standard_ND96isr_H100_v5"),
        ("ND96isr_H100_v6", "did you mean Standard_ND96isr_H100_v5"),
        ("", "not a size on which AKS offers MIG"),
    ],
)
def test_a_size_without_mig_is_refused(size, said):
    with pytest.raises(InputError, match=said):
        mig_size(size)


def test_profiles_are_read_as_people_type_them():
    for typed in ("3g.40gb", "3G", "MIG3g", "mig 3g.40GB", "nvidia.com/mig-3g.40gb", " 3g.40g "):
        assert A100.profile(typed).name == "3g.40gb"
    for typed in ("1g.10gb+me", "1g+ME", "+me", "nvidia.com/mig-1g.10gb.me"):
        assert A100.profile(typed).name == "1g.10gb+me"
    assert A100.profile("1g").name == "1g.10gb"


def test_another_gpus_profile_is_refused_with_the_same_share_of_this_one():
    for gpu in GPUS.values():
        names = {profile.name for profile in gpu.profiles}
        for other in GPUS.values():
            for theirs, ours in zip(other.profiles, gpu.profiles, strict=True):
                # 1g.10gb is an eighth of an 80 GB GPU and a quarter of a 40 GB one.
                meant = gpu.profiles[0] if theirs.name == "1g.10gb" else ours
                if theirs.name not in names:
                    with pytest.raises(InputError) as refusal:
                        gpu.profile(theirs.name)
                    assert f"did you mean {meant.name}?" in refusal.value.fix


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("5g", "7g.80gb"), ("9g", "7g.80gb"), ("2g+me", "2g.20gb"), ("3g.30gb", "3g.40gb")],
)
def test_a_profile_that_no_gpu_has_gets_a_suggestion(typed, meant):
    with pytest.raises(InputError, match=f"did you mean {meant}"):
        A100.profile(typed)


def test_layouts_are_read_as_people_type_them():
    for typed in ("1g,3g,1g,2g", "3g + 2g + 2 x 1g", "MIG3g MIG2g MIG1g MIG1g", ["3g,2g", "2*1g"]):
        assert spell(parse_layout(A100, typed)) == "3g.40gb,2g.20gb,2x1g.10gb"
    assert spell(parse_layout(A100, "1g+me+3g")) == "3g.40gb,1g.10gb+me"


def test_there_are_77_layouts_and_they_are_those_within_both_sums():
    within = {
        ordered(layout)
        for count in range(1, 9)
        for layout in combinations_with_replacement(PLAIN, count)
        if sum(p.compute for p in layout) <= 7 and sum(p.slots for p in layout) <= 8
    }
    assert set(every_layout(PLAIN)) == within
    assert len(every_layout(PLAIN)) == 77


def test_every_placement_uses_allowed_starts_and_no_slot_twice():
    for layout in every_layout(frozenset(A100.profiles)):
        placed = list(zip(layout, place(layout), strict=True))
        slots = [slot for p, start in placed for slot in range(start, start + p.slots)]
        assert all(start in p.starts for p, start in placed)
        assert len(slots) == len(set(slots))
        assert parse_layout(A100, spell(layout)) == layout


def places_one_by_one(layout):
    """NVIDIA's guide shows the driver putting a first 3g in the upper half, and never moving it."""
    free = set(range(8))
    for profile in layout:
        spans = [set(range(start, start + profile.slots)) for start in profile.starts]
        if not (open_spans := [span for span in spans if span <= free]):
            return False
        free -= open_spans[-1]
    return True


def test_each_layout_comes_in_an_order_that_places_without_moving_an_instance():
    assert all(map(places_one_by_one, every_layout(frozenset(A100.profiles))))
    assert not places_one_by_one([A100.profile(name) for name in ("1g", "1g", "2g", "3g")])


def test_a_3g_beside_2g_1g_1g_must_start_at_slot_4():
    assert place(parse_layout(A100, "3g,2g,1g,1g"))[0] == 4
    assert place(parse_layout(A100, "3g,4g")) == (0, 4)


@pytest.mark.parametrize(
    ("layout", "why"),
    [
        ("3g,3g,1g", "9 memory slots of 8"),
        ("4g,4g", "8 compute slices of 7"),
        ("8x1g", "8 compute slices of 7"),
        ("7g,1g", "9 memory slots of 8 and 8 compute slices of 7"),
        ("1g+me,1g+me", "2 sets of media engines of 1"),
    ],
)
def test_an_invalid_layout_has_a_reason(layout, why):
    assert place(parse_layout(A100, layout)) is None
    assert why_not(parse_layout(A100, layout)) == f"it needs {why}"


def test_aks_offers_five_profiles():
    names = [aks.profile_name(profile) for profile in A100.profiles]
    assert names == ["MIG1g", None, None, "MIG2g", "MIG3g", "MIG4g", "MIG7g"]
    assert aks.resource_name(A100.profile("1g+me"), "mixed") == "nvidia.com/mig-1g.10gb.me"


def test_each_layout_that_aks_builds_has_its_own_valid_pool_name():
    layouts = every_layout(frozenset(aks.offered(A100)))
    names = {aks.pool_name(layout, aks.strategy_for(layout)) for layout in layouts}
    assert len(names) == len(layouts)
    assert all(name.isalnum() and name.islower() and len(name) <= 12 for name in names)


def test_reservations_follow_the_tables_of_aks():
    reserved = [1000 * cores - aks.allocatable_millicores(cores) for cores in (4, 8, 16, 32, 64)]
    assert reserved == [140, 180, 260, 420, 740]
    assert aks.allocatable_memory(8 * GIB, 30) == 8 * GIB - 750 * MIB
    assert aks.allocatable_memory(4 * GIB, 70) == 3 * GIB - 100 * MIB
