"""Warnings about a model, which several planners give."""

from collections.abc import Iterator

from ndforge.plan.models.model import Model
from ndforge_node.findings import Finding, Status


def estimate_warning(finding_id: str, model: Model, other_caveat: str) -> Iterator[Finding]:
    reasons = dict.fromkeys(filter(None, (model.parameters_caveat, other_caveat)))
    if reasons:
        fix = "give the model's config.json, or --layers, --hidden, --heads and --kv-heads"
        if model.parameters_caveat:
            fix = "give --parameters, from the model's card"
        elif not model.shape_caveat:
            fix = "compare with what your runtime reports when it loads the model"
        message = f"its figures are estimates, as {', and '.join(reasons)}"
        yield Finding(finding_id, Status.WARN, model.name, message, fix)


def context_warning(finding_id: str, model: Model, tokens: int) -> Iterator[Finding]:
    if model.context and tokens > model.context:
        message = f"its config allows {model.context:,} tokens, not {tokens:,}"
        fix = "check that the model supports a longer context, such as by rope scaling"
        yield Finding(finding_id, Status.WARN, model.name, message, fix)
