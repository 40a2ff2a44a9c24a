"""The few SVG shapes that the drawing needs."""

from html import escape

INK, GREY, PALE = "#1f2933", "#7b8794", "#f1f4f7"
RAIL_INKS = ("#0072b2", "#d55e00", "#00875f", "#b5508c", "#a87400", "#5b4bb7", "#0e8a9e", "#7a5230")
SWITCH_INK = "#3e4c59"
_DIGIT_WIDTH = 0.68  # of the font's size, with a margin
Point = tuple[float, float]


def text(at: Point, words: str, *, size: int = 13, anchor: str = "middle", ink: str = INK) -> str:
    return (
        f'<text x="{at[0]:.1f}" y="{at[1] + size * 0.35:.1f}" font-size="{size}" '
        f'text-anchor="{anchor}" fill="{ink}">{escape(words)}</text>'
    )


def rectangle(centre: Point, width: float, height: float, fill: str) -> str:
    return (
        f'<rect x="{centre[0] - width / 2:.1f}" y="{centre[1] - height / 2:.1f}" '
        f'width="{width:.1f}" height="{height:.1f}" rx="4" fill="{fill}"/>'
    )


def box(centre: Point, width: float, height: float, fill: str, words: str) -> str:
    size = min(12, int(width / (_DIGIT_WIDTH * len(words))))
    return rectangle(centre, width, height, fill) + text(centre, words, size=size, ink="white")


def line(start: Point, end: Point, ink: str) -> str:
    return (
        f'<path d="M{start[0]:.1f} {start[1]:.1f}L{end[0]:.1f} {end[1]:.1f}" '
        f'stroke="{ink}" stroke-opacity="0.5"/>'
    )


def document(title: str, width: int, height: int, shapes: list[str]) -> str:
    opening = (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" font-family="Helvetica, Arial, sans-serif" role="img">'
    )
    paper = '<rect width="100%" height="100%" fill="white"/>'
    return "\n".join([opening, f"<title>{escape(title)}</title>", paper, *shapes, "</svg>\n"])
