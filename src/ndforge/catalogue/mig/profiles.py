"""The MIG profiles of each GPU, found by whatever people type.

Names are from NVIDIA/mig-parted's default config, and starts from `nvidia-smi mig -lgipp`.
"""

import re
from dataclasses import dataclass, replace

from ndforge.errors import InputError

COMPUTE_SLICES = 7
SLOTS = 8  # eighths of a GPU's memory

# Compute slices, slots, and the slots where an instance may start. These GPUs all share them.
_SHAPES = (
    (1, 1, (0, 1, 2, 3, 4, 5, 6)),
    (1, 2, (0, 2, 4, 6)),
    (2, 2, (0, 2, 4)),
    (3, 4, (0, 4)),
    (4, 4, (0,)),
    (7, 8, (0,)),
)
_TYPED = re.compile(
    r"(?:nvidia\.com/)?(?:mig[-_ ]?)?(?P<compute>\d{1,2})g"
    r"(?:[.-]?(?P<gb>\d{1,3})(?:gb?)?)?(?P<media>[+.]me)?",
    re.ASCII,
)


class MigError(InputError):
    """A size, layout or profile that MIG does not allow. `given` is the text at fault."""

    def __init__(self, given: str, cause: str, *, fix: str) -> None:
        super().__init__(cause, fix=fix)
        self.given = given


@dataclass(frozen=True, order=True)
class Profile:
    """Profiles sort from the smallest to the largest."""

    slots: int
    compute: int
    media: bool  # `+me`: it takes the GPU's only JPEG and optical flow engines
    memory_gb: int
    starts: tuple[int, ...]

    def __str__(self) -> str:
        return self.name

    @property
    def name(self) -> str:
        return f"{self.compute}g.{self.memory_gb}gb{'+me' if self.media else ''}"

    @property
    def double_memory(self) -> bool:
        return (self.compute, self.slots) == (1, 2)

    @property
    def most(self) -> int:
        """How many one GPU holds."""
        return 1 if self.media else len(self.starts)


@dataclass(frozen=True)
class Gpu:
    name: str
    profiles: tuple[Profile, ...]  # smallest first

    def profile(self, typed: str) -> Profile:
        """Take `3g.40gb`, `3g`, `MIG3g` or `nvidia.com/mig-3g.40gb`, in any letter case."""
        text = typed.strip().lower()
        match = _TYPED.fullmatch("1g+me" if text == "+me" else text)
        if match is None:
            raise MigError(typed, "this is not a MIG profile", fix=self._listing)
        compute, media = int(match["compute"]), bool(match["media"])
        memory_gb = int(match["gb"]) if match["gb"] else None
        for profile in self.profiles:
            same_memory = memory_gb in (None, profile.memory_gb)
            if (profile.compute, profile.media) == (compute, media) and same_memory:
                return profile
        raise self._unknown_profile(typed, compute, memory_gb, media)

    @property
    def _listing(self) -> str:
        return f"the {self.name} has {', '.join(profile.name for profile in self.profiles)}"

    def _unknown_profile(
        self, typed: str, compute: int, memory_gb: int | None, media: bool
    ) -> MigError:
        """Suggest this GPU's equivalent, as most wrong names belong to a GPU with other memory."""
        owners = {
            gpu.name: profile
            for gpu in GPUS.values()
            for profile in gpu.profiles
            if (profile.compute, profile.memory_gb, profile.media) == (compute, memory_gb, media)
        }
        slots = {profile.slots for profile in owners.values()}
        enough = [each for each in self.profiles if each.compute >= min(compute, COMPUTE_SLICES)]
        guess = min(enough, key=lambda p: (p.compute, p.media != media, p.slots not in slots))
        whose = f"; it belongs to the {' and the '.join(owners)}" if owners else ""
        fix = f"did you mean {guess}?\n       {self._listing}"
        return MigError(typed, f"the {self.name} has no such profile{whose}", fix=fix)


def _gpu(model: str, gb_by_slots: dict[int, int]) -> Gpu:
    plain = [
        Profile(slots, compute, False, gb_by_slots[slots], starts)
        for compute, slots, starts in _SHAPES
    ]
    profiles = sorted([*plain, replace(plain[0], media=True)])
    return Gpu(f"{model} {gb_by_slots[SLOTS]} GB", tuple(profiles))


GPUS = {
    (model, gb_by_slots[SLOTS]): _gpu(model, gb_by_slots)
    for model, gb_by_slots in (
        ("A100", {1: 5, 2: 10, 4: 20, 8: 40}),
        ("A100", {1: 10, 2: 20, 4: 40, 8: 80}),
        ("H100", {1: 10, 2: 20, 4: 40, 8: 80}),
        ("H100", {1: 12, 2: 24, 4: 47, 8: 94}),
        ("H200", {1: 18, 2: 35, 4: 71, 8: 141}),
    )
}
