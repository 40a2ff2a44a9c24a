"""From a config to a model, with the reason wherever it is not exact."""

from collections import Counter
from collections.abc import Mapping

from ndforge.plan.models import counting
from ndforge.plan.models.config import Config
from ndforge.plan.models.model import Cache, Model

_OTHER_PARTS = {
    "vision_config": "a vision tower",
    "audio_config": "an audio tower",
    "add_cross_attention": "cross-attention",
}
_WITHOUT_CACHE = ("linear_attention", "mamba", "conv")
_WINDOW_ON_EVERY_LAYER = ("mistral", "mixtral", "phi3")
_GEMMA_AND_QWEN = [kind for kind in counting.COVERED_TYPES if kind.startswith(("gemma", "qwen"))]
# Without these, the library falls back on the numbers of one particular model of the type.
_DEFAULTED = {
    "intermediate_size": tuple(kind for kind in counting.COVERED_TYPES if kind != "gpt2"),
    "head_dim": ("gemma", "gemma2", "gemma3_text", "qwen3", "qwen3_vl_text"),
    "num_key_value_heads": ("mistral", "mixtral", *_GEMMA_AND_QWEN),
    "num_experts": ("mixtral", "qwen3_moe", "qwen3_vl_moe_text", "deepseek_v2", "deepseek_v3"),
    "kv_lora_rank": ("deepseek_v2", "deepseek_v3"),
}


def model_of(config: Config) -> Model:
    caveat = _caveat(config)
    return Model(
        name=config.source,
        kind=_kind(config),
        parameters=counting.parameters(config),
        active_parameters=counting.parameters(config, active=True),
        layers=config.layers,
        hidden=config.hidden,
        heads=config.heads,
        caches=_caches(config),
        context=config.optional("max_position_embeddings"),
        precision=_shipped_precision(config),
        parameters_caveat=caveat or _left_out(config),
        cache_caveat=caveat,
    )


def _caveat(config: Config) -> str:
    if config.model_type not in counting.COVERED_TYPES:
        return f"the formulas do not cover the model type {config.model_type}"
    for key, kinds in _DEFAULTED.items():
        if config.model_type in kinds and not config.optional(key):
            return f"the config gives no {key}"
    if config.model_type == "deepseek_v2" and config.says("mlp_bias"):
        return "the formulas leave out its experts' biases"
    if isinstance(code := config.outer.get("auto_map"), Mapping) and not all(
        "deepseek" in str(name).lower() or "phi3" in str(name).lower() for name in code.values()
    ):
        return "the model brings its own code, which may differ from its model type"
    return ""


def _left_out(config: Config) -> str:
    parts = [part for key, part in _OTHER_PARTS.items() if config.outer.get(key)]
    if not parts and config.outer.get("model_type", config.model_type) != config.model_type:
        parts = ["parts around its language model"]
    return f"it has {' and '.join(parts)}, which the count leaves out" if parts else ""


def _kind(config: Config) -> str:
    experts = "mixture of experts" if config.optional("num_experts") else "dense"
    if config.optional("kv_lora_rank"):
        return f"{experts}, latent attention"
    grouped = counting.kv_heads(config) < config.heads
    return f"{experts}, {'grouped-query' if grouped else 'multi-head'} attention"


def _caches(config: Config) -> tuple[Cache, ...]:
    layers = config.layers
    kinds = Counter(map(str, config.listed("layer_types")[:layers]))
    cached = layers - sum(kinds[kind] for kind in _WITHOUT_CACHE) or layers
    if latent := config.optional("kv_lora_rank"):
        return (Cache(cached, 1, latent + config.number("qk_rope_head_dim")),)
    heads, width = counting.kv_heads(config), counting.head_dim(config)
    sliding = kinds["sliding_attention"] if kinds else _sliding_by_type(config)
    caches = (
        Cache(sliding, heads, 2 * width, config.optional("sliding_window") if sliding else None),
        Cache(
            cached - sliding,
            config.optional("num_global_key_value_heads") or heads,
            2 * (config.optional("global_head_dim") or width),
        ),
    )
    return tuple(cache for cache in caches if cache.layers)


def _sliding_by_type(config: Config) -> int:
    """For configs from before `layer_types`."""
    layers = config.layers
    if config.model_type in _WINDOW_ON_EVERY_LAYER:
        return layers
    if config.model_type == "gemma2":
        return layers - layers // 2
    if config.model_type == "gemma3_text":
        return layers - layers // (config.optional("sliding_window_pattern") or 6)
    return 0


def _shipped_precision(config: Config) -> str:
    quantised = config.keys.get("quantization_config")
    if not isinstance(quantised, Mapping):
        return "16-bit"
    method, bits = str(quantised.get("quant_method")), quantised.get("bits")
    if bits == 4 or "fp4" in method or quantised.get("load_in_4bit"):
        return "4-bit"
    return "fp8" if bits == 8 or "fp8" in method or quantised.get("load_in_8bit") else "16-bit"
