"""Cut from the agent's source what only readers and mypy need.

Line numbers stay, so tracebacks match the source. The parser only says where to cut: text that it
rebuilt would differ between Python versions.
"""

import ast
import re
from itertools import accumulate
from string import ascii_uppercase

# Strings come first, so that a # or a space in one is left alone.
_LAYOUT = re.compile(
    rb"""("{3}.*?"{3}|'{3}.*?'{3}|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')"""
    rb"| *#[^\n]*|(?<=\S) (?=[=|%+<>!])|(?<=[,:=|%+<>]) ",
    re.DOTALL,
)


def strip_source(source: str) -> str:
    """Without comments, docstrings, annotations, the imports that only those use, and padding."""
    text = source.encode()
    finder = _Finder(text)
    finder.visit(ast.parse(text))
    for start, end, kept in sorted(finder.cuts(), reverse=True):
        text = text[:start] + kept.encode() + b"\n" * text.count(b"\n", start, end) + text[end:]
    return _with_short_constants(_LAYOUT.sub(rb"\1", text).decode())


def _with_short_constants(source: str) -> str:
    """A module's private constants become _A, _B and so on. No traceback names them."""
    names = dict.fromkeys(re.findall(r"(?m)^_[A-Z][A-Z_0-9]+\b", source))
    short = dict(zip(names, ascii_uppercase, strict=False))
    return re.sub(r"(?<![\w.])_\w+", lambda m: f"_{short[m[0]]}" if m[0] in short else m[0], source)


class _Finder:
    def __init__(self, text: bytes) -> None:
        self._text = text
        self._line_starts = [0, *accumulate(len(line) + 1 for line in text.split(b"\n"))]
        self._cuts: list[tuple[int, int, str]] = []
        self._imports: list[ast.ImportFrom] = []
        self._used: set[str] = set()

    def cuts(self) -> list[tuple[int, int, str]]:
        """Spans of the source, each with what takes its place."""
        for node in self._imports:
            used = (name for name in node.names if (name.asname or name.name) in self._used)
            names = ", ".join(map(ast.unparse, used))
            self._cut(node, f"from {node.module} import {names}" if names else "")
        return self._cuts

    def visit(self, node: ast.AST) -> None:
        hint: ast.expr | None = None
        match node:
            case ast.Name(id=name):
                self._used.add(name)
            case ast.Expr(value=ast.Constant()):
                self._cut(node, '""')
            case ast.ImportFrom(col_offset=0):
                self._imports.append(node)
            case ast.arg(annotation=ast.expr() as hint):
                self._cut(hint, "", lead=b":")
            case ast.FunctionDef(returns=ast.expr() as hint):
                self._cut(hint, "", lead=b" ->")
            case ast.AnnAssign(annotation=hint):
                # A dataclass needs its fields annotated, though not with anything true.
                self._cut(hint, "int")
        for child in ast.iter_child_nodes(node):
            if child is not hint:
                self.visit(child)

    def _cut(self, node: ast.expr | ast.stmt, kept: str, lead: bytes = b"") -> None:
        start = self._line_starts[node.lineno - 1] + node.col_offset
        end = self._line_starts[(node.end_lineno or 0) - 1] + (node.end_col_offset or 0)
        self._cuts.append((self._text.rindex(lead, 0, start), end, kept))
