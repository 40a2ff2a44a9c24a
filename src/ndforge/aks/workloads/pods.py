"""What a pod needs of a node, by the scheduler's rules."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from ndforge.aks.workloads.fields import (
    Fields,
    quantities,
    section,
    sections,
    text,
    text_map,
    texts,
)
from ndforge.errors import InputError

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")


def is_gpu(resource: str) -> bool:
    """Misspelt names count, so that they are flagged and not passed over."""
    return resource.lower().startswith(("nvidia.com/", "amd.com/gpu"))


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


class Toleration(NamedTuple):
    key: str
    value: str | None  # None for the operator Exists
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        return (
            self.key in ("", taint.key)
            and self.value in (None, taint.value)
            and self.effect in ("", taint.effect)
        )


class Requirement(NamedTuple):
    """A condition on labels, from a node affinity or from a disruption budget's selector."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def holds(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        if self.operator in ("In", "NotIn"):
            return (value in self.values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (self.operator == "Exists")
        pair = [value or "", *self.values]
        if len(pair) != 2 or not all(re.fullmatch(r"[+-]?[0-9]{1,19}", each) for each in pair):
            return False
        has, bound = map(int, pair)
        return has > bound if self.operator == "Gt" else has < bound

    def __str__(self) -> str:
        return f"{self.key} {self.operator} {', '.join(self.values)}".strip()


Term = tuple[Requirement, ...]


@dataclass(frozen=True, kw_only=True)
class PodNeeds:
    requests: Mapping[str, int]  # CPU in millicores, and one of `pods`
    tolerations: tuple[Toleration, ...] = ()
    selector: Mapping[str, str] = field(default_factory=dict)
    affinity: tuple[Term, ...] | None = None  # a node must meet one of the terms
    product_slice: str | None = None  # the profile in a selector of NVIDIA's product label
    unjudged: tuple[str, ...] = ()  # what else the scheduler will insist on

    @property
    def gpus(self) -> dict[str, int]:
        return {name: amount for name, amount in self.requests.items() if is_gpu(name)}

    def tolerates(self, taint: Taint) -> bool:
        return any(toleration.tolerates(taint) for toleration in self.tolerations)


def read_pod(spec: Fields) -> PodNeeds:
    selector = text_map(spec, "nodeSelector")
    product = re.search(r"MIG-(\d+g\.\d+gb)", selector.get("nvidia.com/gpu.product", ""))
    return PodNeeds(
        requests=_requests(spec),
        tolerations=tuple(map(_toleration, sections(spec, "tolerations"))),
        selector=selector,
        product_slice=product[1] if product else None,
        affinity=_affinity(section(spec, "affinity", "nodeAffinity", _REQUIRED)),
        unjudged=tuple(_unjudged(spec)),
    )


def requirements(fields: Fields, key: str) -> Term:
    found = tuple(
        Requirement(text(each, "key"), text(each, "operator"), texts(each, "values"))
        for each in sections(fields, key)
    )
    for each in found:
        if each.operator not in _OPERATORS:
            raise InputError(
                f"{each.key} has the operator {each.operator!a}", fix=f"use {', '.join(_OPERATORS)}"
            )
    return found


def _requests(spec: Fields) -> dict[str, int]:
    """The most that runs at once. Init containers take turns, beside the sidecars before them."""
    sidecars: Counter[str] = Counter()
    starting: Counter[str] = Counter()
    for container in sections(spec, "initContainers"):
        if text(container, "restartPolicy") == "Always":
            sidecars += _asked(container)
        else:
            starting |= sidecars + _asked(container)
    total = sum(map(_asked, sections(spec, "containers")), sidecars) | starting
    # A pod's own requests replace its containers'. Its limits count only where they have none.
    limits, requests = (quantities(spec, "resources", part) for part in ("limits", "requests"))
    total = Counter(limits | dict(total) | requests)
    return dict(total + Counter(quantities(spec, "overhead")) + Counter(pods=1))


def _asked(container: Fields) -> Counter[str]:
    limits, requests = (quantities(container, "resources", part) for part in ("limits", "requests"))
    for name, amount in requests.items():
        if is_gpu(name) and limits.get(name) != amount:
            raise InputError(
                f"it requests {amount} {name} without an equal limit, which Kubernetes refuses",
                fix=f"put {name}: {amount} under resources.limits",
            )
    return Counter(limits | requests)


def _toleration(fields: Fields) -> Toleration:
    operator = text(fields, "operator", "Equal")
    if operator not in ("Equal", "Exists", "Gt", "Lt"):
        raise InputError(f"a toleration has the operator {operator!a}", fix="use Equal or Exists")
    value = None if operator == "Exists" else text(fields, "value")
    return Toleration(text(fields, "key"), value, text(fields, "effect"))


def _affinity(required: Fields) -> tuple[Term, ...] | None:
    terms = (
        requirements(term, "matchExpressions") + requirements(term, "matchFields")
        for term in sections(required, "nodeSelectorTerms")
    )
    return tuple(filter(None, terms)) if required else None  # an empty term matches no node


def _unjudged(spec: Fields) -> Iterator[str]:
    for kind in ("podAffinity", "podAntiAffinity"):
        if section(spec, "affinity", kind).get(_REQUIRED):
            yield kind
    spread = sections(spec, "topologySpreadConstraints")
    if any(text(each, "whenUnsatisfiable") != "ScheduleAnyway" for each in spread):
        yield "topologySpreadConstraints"
    ports = [port for each in sections(spec, "containers") for port in sections(each, "ports")]
    if any(port.get("hostPort") or spec.get("hostNetwork") in (True, "true") for port in ports):
        yield "hostPort"
    if spec.get("resourceClaims"):
        yield "resourceClaims"
