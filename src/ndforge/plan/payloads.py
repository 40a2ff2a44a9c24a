"""Bytes that grow with a model, such as its gradients: counted from it, or given outright."""

from dataclasses import dataclass

from ndforge.errors import ArgumentError
from ndforge.plan import amounts
from ndforge.plan.amounts import Amount
from ndforge.plan.models.model import Model
from ndforge.plan.models.sources import ModelLike, load_model
from ndforge_node.findings import Finding

_SMALLEST = 10**5


@dataclass(frozen=True)
class Payload:
    size: int
    model: Model | None = None

    @property
    def exact(self) -> bool:
        return not (self.model and self.model.parameters_caveat)

    def warnings(self, finding_id: str) -> list[Finding]:
        return list(self.model.estimate_warning(finding_id)) if self.model else []


def payload_of(
    name: str, given: Amount | None, model: ModelLike | None, parameters: Amount | None, width: int
) -> Payload | None:
    """`given` is the size outright, and `width` is the bytes that each parameter takes."""
    if model is not None or parameters is not None:
        if given is not None:
            raise ArgumentError(name, given, "a model sets it too", fix="give one or the other")
        found = load_model(model, parameters=parameters)
        return Payload(found.parameters * width, found)
    if given is None:
        return None
    size = amounts.size(name, given)
    if size < _SMALLEST:
        raise ArgumentError(name, given, "no model is that small", fix="add a unit, as in 140GB")
    return Payload(size)
