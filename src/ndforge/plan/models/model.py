"""What the planners need to know of a model."""

from collections.abc import Iterator
from dataclasses import dataclass
from fractions import Fraction

from ndforge.errors import ArgumentError
from ndforge.plan import amounts
from ndforge.plan.amounts import Amount
from ndforge.plan.rounding import ceil_div
from ndforge_node.findings import Finding, Status

BYTES_PER_VALUE = {"16-bit": Fraction(2), "fp8": Fraction(1), "4-bit": Fraction(1, 2)}

_WIDEST_NVLINK_DOMAIN = 72
_OTHER_NAMES = {
    "16-bit": ("16", "16bit", "bf16", "fp16", "bfloat16", "float16", "half"),
    "fp8": ("8", "8bit", "fp8", "int8", "float8"),
    "4-bit": ("4", "4bit", "int4", "fp4", "nf4", "nvfp4", "mxfp4", "awq", "gptq"),
}


def precision_named(name: str, given: str) -> str:
    plain = str(given).strip().lower().replace("-", "")
    for precision, spellings in _OTHER_NAMES.items():
        if plain in spellings:
            return precision
    raise ArgumentError(name, given, "this is not a precision", fix="give 16-bit, fp8 or 4-bit")


@dataclass(frozen=True)
class Cache:
    """The KV cache of the layers that are alike. Latent attention has one head that all share."""

    layers: int
    heads: int
    values_per_head: int
    window: int | None = None

    def values_per_token(self, tensor_parallel: int) -> int:
        """On each GPU. With more GPUs than heads, a head is copied rather than split."""
        return self.layers * ceil_div(self.heads, tensor_parallel) * self.values_per_head


@dataclass(frozen=True, kw_only=True)
class Model:
    name: str
    kind: str
    parameters: int
    active_parameters: int  # those that one token passes through
    layers: int
    hidden: int
    heads: int
    caches: tuple[Cache, ...]
    context: int | None = None
    precision: str = "16-bit"  # as its weights are shipped
    parameters_caveat: str = ""  # why the count is only an estimate
    cache_caveat: str = ""  # why the size of the KV cache is only an estimate
    shape_caveat: str = ""  # why the layers and their width are only an estimate

    def kv_values(self, tokens: int, tensor_parallel: int = 1) -> int:
        """What one sequence keeps on each GPU."""
        return sum(
            cache.values_per_token(tensor_parallel) * min(tokens, cache.window or tokens)
            for cache in self.caches
        )

    def splits(self, most: int) -> list[int]:
        """The degrees of tensor parallelism that divide the heads evenly."""
        return [
            degree
            for degree in (2**power for power in range(most.bit_length()))
            if self.heads % degree == 0
            and all(max(c.heads, degree) % min(c.heads, degree) == 0 for c in self.caches)
        ]

    def split_named(self, given: Amount) -> int:
        degree = amounts.count("tensor_parallel", given, most=10_000)
        if degree not in (splits := self.splits(_WIDEST_NVLINK_DOMAIN)):
            problem = (
                f"that is no power of two that splits {self.heads} heads inside an NVLink domain"
            )
            fix = f"give one of {', '.join(map(str, splits))}"
            raise ArgumentError("tensor_parallel", given, problem, fix=fix)
        return degree

    def estimate_warning(self, finding_id: str, other_caveat: str = "") -> Iterator[Finding]:
        reasons = dict.fromkeys(filter(None, (self.parameters_caveat, other_caveat)))
        if reasons:
            fix = "give the model's config.json, or --layers, --hidden, --heads and --kv-heads"
            if self.parameters_caveat:
                fix = "give --parameters, from the model's card"
            elif not self.shape_caveat:
                fix = "compare with what your runtime reports when it loads the model"
            message = f"its figures are estimates, as {', and '.join(reasons)}"
            yield Finding(finding_id, Status.WARN, self.name, message, fix)

    def context_warning(self, finding_id: str, tokens: int) -> Iterator[Finding]:
        if self.context and tokens > self.context:
            message = f"its config allows {self.context:,} tokens, not {tokens:,}"
            fix = "check that the model supports a longer context, such as by rope scaling"
            yield Finding(finding_id, Status.WARN, self.name, message, fix)
