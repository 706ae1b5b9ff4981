"""Small COCO files, written by the tests."""

import json

import numpy as np

import detassign as da

SIDE = 128
PLAIN = (40, 40, 100, 100)
BETWEEN_POINTS = (100.5, 100.5, 103.5, 103.5)  # No multiple of 4 lies in it, and so no centre of a prior.

HOSTILE = (
    "<script>document.title='ran'</script>",
    '"><img src=x onerror="document.title=\'ran\'">',
    "=HYPERLINK(1)",
    " @SUM(A1)",
    "\x1b]0;title\x07\x1b[2J\r\n[red]x[/red]\u202e",
    "$\\frac{$ {{ 7 * 7 }} 猫",
)


def write_coco(path, images, classes=("thing",), size=(SIDE, SIDE), names=None):
    """Each image is a list of (x1, y1, x2, y2), which a label and then a crowd mark may follow."""
    rows = [(number, *row, 0, 0) for number, own in enumerate(images) for row in own]
    names = names or [f"{number}.png" for number in range(len(images))]
    document = {
        "images": [{"id": n, "file_name": name, "height": size[0], "width": size[1]} for n, name in enumerate(names)],
        "categories": [{"id": number, "name": name} for number, name in enumerate(classes)],
        "annotations": [
            {
                "id": 100 + n,
                "image_id": image,
                "bbox": [x1, y1, x2 - x1, y2 - y1],
                "category_id": label,
                "iscrowd": crowd,
            }
            for n, (image, x1, y1, x2, y2, label, crowd, *_) in enumerate(rows)
        ],
    }
    path.write_text(json.dumps(document))
    return path


def read(folder, images, **options):
    return da.read_dataset(write_coco(folder / "set.json", images, **options))


def crowds(images=4, objects=40, seed=0):
    """Boxes of 3 to 40 px, close enough to compete."""
    random = np.random.default_rng(seed)
    corner = random.uniform(0, SIDE - 40, (images, objects, 2))
    return np.concatenate([corner, corner + 3 * (40 / 3) ** random.random((images, objects, 2))], 2).tolist()


def write_hostile(path):
    images = [[(*BETWEEN_POINTS, number), (*PLAIN, number), (*PLAIN, number)] for number in range(len(HOSTILE))]
    return write_coco(path, images, classes=HOSTILE, names=HOSTILE)
