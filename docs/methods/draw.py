"""Draws pictures/<page>.png for each page that the table in README.md links a preset to.

Run `python docs/methods/draw.py`, or name pages to draw only those: `python docs/methods/draw.py atss fcos`.
"""

import io
import re
import sys
from pathlib import Path

from PIL import Image

from detassign.demo.scene import crowded_scene
from detassign.demo.trials import group_alike, run_trial
from detassign.pictures.sheet import Panel, draw_sheet

HERE = Path(__file__).parent
DPI, COLORS = 104, 96  # These keep a sheet of four panels under 40 KB.


def presets_by_page() -> dict[str, list[str]]:
    pages: dict[str, list[str]] = {}
    for name, page in re.findall(r"\[`(\w+)`\]\(([\w-]+)\.md\)", (HERE / "README.md").read_text(encoding="utf-8")):
        pages.setdefault(page, []).append(name)
    return pages


def draw(names: list[str], path: Path) -> None:
    trials = [run_trial(group, crowded_scene()) for group in group_alike(names)]
    figure = draw_sheet([Panel(", ".join(trial.names), trial.priors, trial.assignment) for trial in trials])
    figure.savefig(drawn := io.BytesIO(), format="png", dpi=DPI)
    # Maximum coverage keeps the colours of a few dots, which the usual median cut would merge.
    palette = Image.open(drawn).convert("RGB").quantize(COLORS, Image.Quantize.MAXCOVERAGE, kmeans=1)
    palette.save(path, optimize=True)


if __name__ == "__main__":
    pages = presets_by_page()
    if unknown := set(sys.argv[1:]) - set(pages):
        sys.exit(f"the table has no page {', '.join(sorted(unknown))}; it has {', '.join(pages)}")
    for page in sys.argv[1:] or pages:
        draw(pages[page], HERE / "pictures" / f"{page}.png")
