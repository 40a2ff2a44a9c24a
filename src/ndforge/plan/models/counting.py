"""Count a decoder's parameters from its config."""

from dataclasses import dataclass

from ndforge.plan.models.config import Config


@dataclass(frozen=True)
class _Family:
    """Where a model type differs from Llama."""

    qkv_bias: bool = False
    head_norms: bool = False
    norms_per_layer: int = 2
    tied: bool = False
    reads_attention_bias: bool = True


_QWEN3, _UNBIASED = _Family(head_norms=True), _Family(reads_attention_bias=False)
_FAMILIES = {
    "llama": _Family(),
    "mistral": _UNBIASED,
    "mixtral": _UNBIASED,
    "qwen2": _Family(qkv_bias=True, reads_attention_bias=False),
    "qwen3": _QWEN3,
    "qwen3_moe": _QWEN3,
    "qwen3_vl_text": _QWEN3,
    "qwen3_vl_moe_text": _QWEN3,
    "deepseek_v2": _Family(),
    "deepseek_v3": _Family(),
    "gemma": _Family(tied=True),
    "gemma2": _Family(tied=True, norms_per_layer=4),
    "gemma3_text": _Family(tied=True, norms_per_layer=4, head_norms=True),
    "phi3": _UNBIASED,
    "gpt2": _Family(tied=True),
}
COVERED_TYPES = tuple(_FAMILIES)


def kv_heads(config: Config) -> int:
    if config.says("new_decoder_architecture"):  # Falcon
        return config.optional("num_kv_heads") or config.heads
    shared = 1 if config.says("multi_query") else config.heads
    return config.optional("num_key_value_heads") or shared


def head_dim(config: Config) -> int:
    return config.optional("head_dim") or max(config.hidden // config.heads, 1)


def parameters(config: Config, *, active: bool = False) -> int:
    """Count all parameters, or with `active` only those that one token passes through."""
    family = _FAMILIES.get(config.model_type, _Family())
    hidden, layers = config.hidden, config.layers
    copies = 1 if config.says("tie_word_embeddings", family.tied) else 2
    embeddings = copies * config.number("vocab_size") * hidden
    if config.model_type == "gpt2":
        return embeddings + _gpt2(config)
    attention = _latent(config) if config.optional("kv_lora_rank") else _attention(config, family)
    sparse = _sparse_layers(config)
    return (
        embeddings
        + hidden
        + layers * (attention + family.norms_per_layer * hidden)
        + (sparse * _experts(config, active) if sparse else 0)
        + (layers - sparse) * _dense(config)
    )


def _attention(config: Config, family: _Family) -> int:
    hidden, heads = config.hidden, config.heads
    shared, width = kv_heads(config), head_dim(config)
    biased = family.reads_attention_bias and config.says("attention_bias")
    return (
        2 * hidden * width * (heads + shared)
        + ((heads + 2 * shared) * width if family.qkv_bias or biased else 0)
        + (hidden if biased else 0)
        + (2 * width if family.head_norms else 0)
    )


def _latent(config: Config) -> int:
    hidden, heads = config.hidden, config.heads
    latent, value = config.number("kv_lora_rank"), config.number("v_head_dim")
    plain, rotary = config.number("qk_nope_head_dim"), config.number("qk_rope_head_dim")
    queries, rank = heads * (plain + rotary), config.optional("q_lora_rank")
    return (
        (rank * (hidden + 1 + queries) if rank else hidden * queries)
        + hidden * (latent + rotary)
        + latent * (1 + heads * (plain + value))
        + heads * value * hidden
        + ((rank or 0) + latent + rotary + hidden if config.says("attention_bias") else 0)
    )


def _dense(config: Config) -> int:
    hidden, inner = config.hidden, config.optional("intermediate_size")
    if inner is None:
        return 8 * hidden**2  # two matrices, four times as wide: the usual block before Llama
    biased = config.model_type == "llama" and config.says("mlp_bias")
    return 3 * hidden * inner + (2 * inner + hidden if biased else 0)


def _sparse_layers(config: Config) -> int:
    if not config.optional("num_experts"):
        return 0
    step, dense = config.optional("decoder_sparse_step") or 1, config.listed("mlp_only_layers")
    first = config.optional("first_k_dense_replace") or 0
    layers = range(first, config.layers)
    return sum((layer + 1) % step == 0 and layer not in dense for layer in layers)


def _experts(config: Config, active: bool) -> int:
    hidden, experts = config.hidden, config.number("num_experts")
    inner = config.optional("moe_intermediate_size") or config.number("intermediate_size")
    counted = min(config.optional("num_experts_per_tok") or experts, experts) if active else experts
    shared = inner * (config.optional("n_shared_experts") or 0)
    shared += config.optional("shared_expert_intermediate_size") or 0
    return 3 * hidden * (inner * counted + shared) + hidden * experts


def _gpt2(config: Config) -> int:
    hidden = config.hidden
    inner = config.optional("intermediate_size") or 4 * hidden
    block = 4 * hidden**2 + 2 * hidden * inner + 9 * hidden + inner
    positions = config.number("max_position_embeddings")
    return (positions + 2) * hidden + config.layers * block
