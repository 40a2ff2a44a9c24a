"""A Hugging Face `config.json`: the file, and the numbers in it under any of their names."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ndforge.errors import InputError
from ndforge.textfiles import read_text

_LIMIT_MB = 5
_LARGEST = 10**8
_MOST_LAYERS = 10_000
_NESTS = ("text_config", "llm_config", "language_config")
_OTHER_NAMES = {
    "hidden_size": ("n_embd", "n_embed", "d_model"),
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers"),
    "num_attention_heads": ("n_head", "n_heads", "num_heads"),
    "num_key_value_heads": ("multi_query_group_num", "n_head_kv"),
    "intermediate_size": ("n_inner", "ffn_dim", "ffn_hidden_size", "d_ff"),
    "vocab_size": ("padded_vocab_size",),
    "max_position_embeddings": ("n_positions", "max_seq_len", "seq_length"),
    "num_experts": ("num_local_experts", "n_routed_experts"),
    "num_experts_per_tok": ("top_k_experts", "experts_per_token"),
}
_FLAGS = {"hidden_size": "hidden", "num_hidden_layers": "layers", "num_attention_heads": "heads"}


@dataclass(frozen=True)
class Config:
    source: str
    keys: Mapping[str, Any]
    outer: Mapping[str, Any]  # the whole file, of which the language model may be one part

    @classmethod
    def of(cls, source: str, document: object, changes: Mapping[str, int]) -> "Config":
        if not isinstance(document, Mapping):
            raise _not_a_config(source, "it has no keys")
        nested = [document[name] for name in _NESTS if isinstance(document.get(name), Mapping)]
        config = cls(source, {**document, **(nested[0] if nested else {})}, document)
        if "base_model_name_or_path" in document:
            fix = "give its base model's config"
            raise InputError(f"{source} describes an adapter, not a model", fix=fix)
        if "model_type" not in document and not any(map(config.optional, _FLAGS)):
            raise _not_a_config(source, "it has no model_type or hidden_size")
        return cls(source, {**config.keys, **changes}, document)

    @property
    def model_type(self) -> str:
        return ascii(self.keys.get("model_type") or "unnamed").strip("'")[:40]

    @property
    def layers(self) -> int:
        return self.number("num_hidden_layers")

    @property
    def hidden(self) -> int:
        return self.number("hidden_size")

    @property
    def heads(self) -> int:
        return self.number("num_attention_heads")

    def optional(self, key: str) -> int | None:
        """Configs write an unused feature as 0, as null, or not at all."""
        names = (key, *_OTHER_NAMES.get(key, ()))
        name = next((name for name in names if self.keys.get(name) is not None), None)
        if name is None:
            return None
        value = self.keys[name]
        most = _MOST_LAYERS if key == "num_hidden_layers" else _LARGEST
        if type(value) not in (int, float) or not 0 <= value <= most or value != int(value):
            raise InputError(
                f"{name} in {self.source} is {json.dumps(value, default=str)[:40]}",
                fix=f"make it a whole number up to {most:,}, or give the model as raw numbers",
            )
        return int(value) or None

    def number(self, key: str) -> int:
        value = self.optional(key)
        if value is None:
            flag = f"give it as --{_FLAGS[key]}" if key in _FLAGS else "add it"
            raise InputError(
                f"{self.source} (model type {self.model_type}) gives no {key}",
                fix=f"{flag}; or leave the file out, and give --parameters",
            )
        return value

    def says(self, key: str, default: bool = False) -> bool:
        return bool(self.keys.get(key, default))

    def listed(self, key: str) -> list[Any]:
        value = self.keys.get(key)
        return value[:_MOST_LAYERS] if isinstance(value, list) else []


def read_document(path: Path) -> object:
    text = read_text(path, limit_mb=_LIMIT_MB)
    if text.startswith("version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the file", fix="run `git lfs pull`")
    if text.lstrip().lower().startswith(("<!doctype", "<html")):
        raise InputError(
            f"{path} is a web page, not a model config",
            fix="download it again, with /resolve/ in the address in place of /blob/",
        )
    try:
        # A copy from a web page brings no-break spaces.
        return json.loads(text.replace("\xa0", " "))
    except (ValueError, RecursionError) as error:
        place = f" at line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise _not_a_config(path, f"it is not valid JSON{place}") from None


def _not_a_config(source: str | Path, problem: str) -> InputError:
    fix = "give the config.json that lies beside the model's weights"
    return InputError(f"{source} is not a model config: {problem}", fix=fix)
