"""Writes one small scene in every format."""

import io
import json
from pathlib import Path

from PIL import Image

HEIGHT, WIDTH = 100, 200
# Each image's (class, x1, y1, x2, y2). The classes are in alphabetical order, and are VisDrone's 3 and 4.
SCENE = {"a": [("bicycle", 10, 20, 50, 60), ("car", 100, 10, 180, 90)], "b": [], "c": [("car", 20, 30, 40, 80)]}
CLASSES = ("bicycle", "car")
BOXES = [list(row[1:]) for rows in SCENE.values() for row in rows]


def write(root: Path, files: dict[str, str | bytes]) -> Path:
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def picture(height=HEIGHT, width=WIDTH, codec="JPEG", orientation=1) -> bytes:
    exif, stream = Image.Exif(), io.BytesIO()
    exif[0x0112] = orientation
    Image.new("RGB", (width, height)).save(stream, codec, exif=exif)
    return stream.getvalue()


def coco_json(annotations, **replaced) -> str:
    """Each annotation is what differs from a good one."""
    images = [{"id": n, "file_name": f"{name}.jpg", "width": WIDTH, "height": HEIGHT} for n, name in enumerate(SCENE)]
    content = {
        "images": images,
        "categories": [{"id": 7, "name": "car"}, {"id": 2, "name": "bicycle"}],
        "annotations": [
            {"id": 10 + n, "image_id": 0, "category_id": 2, "bbox": [n, 1, 10, 10], **changes}
            for n, changes in enumerate(annotations)
        ],
    }
    return json.dumps(content | replaced, indent=1)


def voc_object(name, *corners, extra="") -> str:
    box = "".join(
        f"<{tag}>{value}</{tag}>" for tag, value in zip(("xmin", "ymin", "xmax", "ymax"), corners, strict=False)
    )
    return f"<object><name>{name}</name>{extra}<bndbox>{box}</bndbox></object>\n"


def voc_xml(*objects, height=HEIGHT, width=WIDTH) -> str:
    return (
        f"<annotation>\n<size><width>{width}</width><height>{height}</height></size>\n{''.join(objects)}</annotation>\n"
    )


def _lines(folder, line) -> dict[str, str]:
    return {f"{folder}/{name}.txt": "".join(line(*row) + "\n" for row in rows) for name, rows in SCENE.items()}


def _yolo_line(name, x1, y1, x2, y2) -> str:
    x1, y1, x2, y2 = x1 / WIDTH, y1 / HEIGHT, x2 / WIDTH, y2 / HEIGHT
    return f"{CLASSES.index(name)} {(x1 + x2) / 2} {(y1 + y2) / 2} {x2 - x1} {y2 - y1}"


def _visdrone_line(name, x1, y1, x2, y2) -> str:
    return f"{x1},{y1},{x2 - x1},{y2 - y1},1,{CLASSES.index(name) + 3},0,0"


def _dota_line(name, x1, y1, x2, y2) -> str:
    return f"{x1} {y1} {x2} {y1} {x2} {y2} {x1} {y2} {name} 0"


_COCO_ROWS = [
    {"image_id": n, "category_id": 7 if name == "car" else 2, "bbox": [x1, y1, x2 - x1, y2 - y1]}
    for n, rows in enumerate(SCENE.values())
    for name, x1, y1, x2, y2 in rows
]
FORMATS = {
    "coco": {"annotations/instances.json": coco_json(_COCO_ROWS)},
    "yolo": {"data.yaml": "train: images\nnames:\n  - bicycle\n  - car\n", **_lines("labels", _yolo_line)},
    "voc": {f"Annotations/{name}.xml": voc_xml(*(voc_object(*row) for row in rows)) for name, rows in SCENE.items()},
    "visdrone": _lines("annotations", _visdrone_line),
    "dota": _lines("labelTxt", _dota_line),
}
IMAGES = {f"images/{name}.jpg": picture() for name in SCENE}


def findings(dataset) -> list[tuple[str, int, int | None]]:
    return [(finding.kind, finding.source.number, finding.row) for finding in dataset.findings]
