"""From a photograph to Fast R-CNN's training targets: Selective Search, matching, then sampling.

pip install ".[selective-search]"
python examples/fast_rcnn_targets.py
python examples/fast_rcnn_targets.py street.jpg --object 40 60 210 300 0 --object 250 80 400 310 2
"""

import argparse
from pathlib import Path

import matplotlib
import numpy as np
import torch
from PIL import Image

import detassign as da

PORTRAIT = Path(matplotlib.get_data_path()) / "sample_data" / "grace_hopper.jpg"
PORTRAIT_OBJECTS = [[20, 15, 512, 600, 0], [150, 15, 365, 175, 1], [170, 140, 355, 335, 2]]  # Person, cap and face.
LONGER_SIDE = 320  # Selective Search takes seconds on more.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("image", nargs="?", type=Path, help="by default, a portrait that comes with Matplotlib")
    parser.add_argument("--object", nargs=5, type=float, action="append", metavar=("X1", "Y1", "X2", "Y2", "CLASS"))
    arguments = parser.parse_args()
    try:
        photograph = Image.open(arguments.image or PORTRAIT).convert("RGB")
        rows = arguments.object or ([] if arguments.image else PORTRAIT_OBJECTS)
        print_targets(photograph, torch.tensor(rows, dtype=torch.float32).view(-1, 5))
    except (OSError, ImportError, da.LabelError) as error:
        parser.exit(1, f"{error}\n")


def print_targets(photograph: Image.Image, rows: torch.Tensor) -> None:
    small = photograph.copy()
    small.thumbnail((LONGER_SIDE, LONGER_SIDE))
    scale = torch.tensor(photograph.size) / torch.tensor(small.size)
    proposals = da.selective_search(np.asarray(small)) * scale.repeat(2)

    objects = da.Objects.from_list([rows[:, :4]], [rows[:, 4].long()])
    priors = da.proposal_priors([proposals], objects)
    assignment = da.get("fast_rcnn")(priors, objects)

    # What the head trains on: the regions, a class for each (0 is background), and box deltas for the positives.
    regions = priors.boxes()[assignment.sampled]
    classes = assignment.labels()[assignment.sampled] + 1
    positive = classes > 0
    deltas = encode(assignment.boxes()[assignment.sampled][positive], regions[positive])

    print(f"{len(proposals)} proposals and {len(objects)} objects")
    kinds = {"positive": assignment.positive, "background": assignment.background, "ignored": assignment.ignored}
    print("matched:", ", ".join(f"{int(mask.sum())} {name}" for name, mask in kinds.items()))
    print(f"sampled: {int(positive.sum())} positive, {int((~positive).sum())} background")
    for region, label, delta in zip(regions[positive], classes[positive], deltas, strict=True):
        corners, moves = (f"{value:4.0f}" for value in region), (f"{value:+.2f}" for value in delta)
        print("region", *corners, f" class {label}  deltas", *moves)


def encode(boxes: torch.Tensor, regions: torch.Tensor) -> torch.Tensor:
    """The shift of the centre in sides of the region, and the logarithms of the ratios of sides."""
    sides = regions[:, 2:] - regions[:, :2]
    shift = (boxes[:, :2] + boxes[:, 2:] - regions[:, :2] - regions[:, 2:]) / 2
    return torch.cat([shift / sides, ((boxes[:, 2:] - boxes[:, :2]) / sides).log()], 1)


if __name__ == "__main__":
    main()
