"""`amd-smi metric --ecc`, as JSON or text, and `amd-smi topology --json`."""

import re
from collections.abc import Iterator

from ndforge.diagnose.expectations import Expectations
from ndforge.diagnose.readers.common import count_gpus, judge_json, rounds, sections
from ndforge_node.checks import amd
from ndforge_node.findings import Finding

_DOCUMENT = re.compile(r'\{\s*"gpu_data"|\[\s*\{\s*"gpu"')
_GPU = re.compile(r"^ *GPU: (\d+)$", re.MULTILINE)


def judge(text: str, expected: Expectations) -> Iterator[Finding]:
    yield from judge_json("amd-smi", _DOCUMENT, text, lambda each: _judge_document(each, expected))
    for listed in rounds(sections(_GPU, text), lambda section: section[0][1]):
        if any("ECC:" in body for _, body in listed):
            yield from count_gpus(len(listed), expected)
            yield from amd.judge_ecc([_gpu(heading[1], body) for heading, body in listed])


def _judge_document(document: str, expected: Expectations) -> Iterator[Finding]:
    if '"ecc"' in document:
        gpus = amd.parse_metrics(document)
        yield from count_gpus(len(gpus), expected)
        yield from amd.judge_ecc(gpus)
    elif '"link_type"' in document:
        links = amd.parse_topology(document)
        yield from count_gpus(len(links), expected)
        yield from amd.judge_xgmi(links)


def _gpu(number: str, body: str) -> amd.Gpu:
    def total(kind: str) -> int | None:
        found = re.search(rf"TOTAL_{kind}_COUNT: ([0-9]{{1,20}})\b", body)
        return int(found[1]) if found else None

    xgmi = re.search(r"XGMI_ERR: (\w+)", body)
    return amd.Gpu(
        f"GPU {number}", total("UNCORRECTABLE"), total("DEFERRED"), xgmi[1] if xgmi else ""
    )
