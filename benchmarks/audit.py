"""Times `detassign audit` on generated COCO files of growing size: `python -m benchmarks.audit`."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

SIZE, CLASSES = (480, 640), 80
SETS = [(12_000, 86_000), (120_000, 860_000), (12_000, 860_000)]  # images, boxes


def write_coco(path: Path, images: int, boxes: int) -> None:
    """Sides are log-normal about 60 px. Each box has a polygon of 24 points, which is most of a real file."""
    chance, limit = np.random.default_rng(0), np.array(SIZE[::-1])
    sides = np.exp(chance.normal(np.log(60), 1, (boxes, 1)) + chance.normal(0, 0.3, (boxes, 2))).clip(2, limit - 1)
    rows = np.concatenate([chance.random((boxes, 2)) * (limit - sides), sides], 1).round(2).tolist()
    owners, labels = (chance.integers(count, size=boxes).tolist() for count in (images, CLASSES))
    polygon = [(chance.random(48) * 480).round(2).tolist()]
    document = {
        "images": [{"id": n, "file_name": f"{n:012}.jpg", "height": SIZE[0], "width": SIZE[1]} for n in range(images)],
        "categories": [{"id": n, "name": f"class {n}"} for n in range(CLASSES)],
        "annotations": [
            {"id": n, "image_id": image, "category_id": label, "bbox": box, "iscrowd": 0, "segmentation": polygon}
            for n, (image, label, box) in enumerate(zip(owners, labels, rows, strict=True))
        ],
    }
    path.write_text(json.dumps(document))


def measure(path: Path) -> tuple[float, float]:
    """Seconds and peak gigabytes of the whole command, in a new process."""
    started = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "detassign", "audit", str(path)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("the audit failed")
    return time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e9


def main() -> None:
    print("| images | boxes | file, MB | seconds | peak memory, GB |\n| --: | --: | --: | --: | --: |")
    with TemporaryDirectory() as folder:
        path = Path(folder, "instances.json")
        for number, (images, boxes) in enumerate(SETS):
            # In another process, since a child's peak memory starts at its parent's.
            subprocess.run([sys.executable, "-m", "benchmarks.audit", str(path), str(images), str(boxes)], check=True)
            if number == 0:
                measure(path)  # Fills the kernel cache.
            seconds, gigabytes = measure(path)
            print(f"| {images:,} | {boxes:,} | {path.stat().st_size / 1e6:.0f} | {seconds:.1f} | {gigabytes:.2f} |")


if __name__ == "__main__":
    write_coco(Path(sys.argv[1]), *map(int, sys.argv[2:])) if sys.argv[1:] else main()
