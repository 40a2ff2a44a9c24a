"""What `serve` and `train` both say of a model."""

from collections.abc import Iterator

from ndforge.plan.models.model import Model
from ndforge_node.findings import Finding, Status


def model_doubts(finding_id: str, model: Model, shape_doubt: str) -> Iterator[Finding]:
    reasons = dict.fromkeys(filter(None, (model.parameters_doubt, shape_doubt)))
    if reasons:
        fix = "give the model's config.json, or --layers, --hidden, --heads and --kv-heads"
        if model.parameters_doubt:
            fix = "give --parameters, from the model's card"
        elif not model.shape_doubt:
            fix = "compare with what your runtime reports when it loads the model"
        message = f"its figures are estimates, as {', and '.join(reasons)}"
        yield Finding(finding_id, Status.WARN, model.name, message, fix)


def beyond_context(finding_id: str, model: Model, tokens: int) -> Iterator[Finding]:
    if model.context and tokens > model.context:
        message = f"its config allows {model.context:,} tokens, not {tokens:,}"
        fix = "check that the model supports a longer context, such as by rope scaling"
        yield Finding(finding_id, Status.WARN, model.name, message, fix)
