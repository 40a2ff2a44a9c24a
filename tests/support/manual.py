"""The examples in the manual."""

import re

from support.outside import ROOT


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def transcripts(page):
    """Each command after a `$`, with the lines shown under it. `...` stands for any others."""
    found = []
    for block in examples(page, "console"):
        for command, said in re.findall(r"(?m)^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", block):
            lines = [line for line in said.splitlines() if line.strip() not in ("", "...")]
            found.append((command.replace("\\\n", " "), lines))
    return found


def missing(lines, output):
    return [line for line in lines if line not in output.splitlines()]
