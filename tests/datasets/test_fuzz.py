"""A damaged file gives a sound data set or a `DatasetError`, and nothing else."""

import random
import re

import pytest

import detassign as da
from tests.datasets.writing import FORMATS, IMAGES, write
from tests.support.running import EXHAUSTIVE

ROUNDS = 4000 if EXHAUSTIVE else 150
SIZES = "name,width,height\na.jpg,200,100\nb.jpg,200,100\nc.jpg,200,100\n"
WORDS = [
    *(b"", b"-1", b"0", b"1.5", b"nan", b"inf", b"1e999", b"3e38", b"1e-50", b"9" * 10, b"9" * 25, b"9" * 5000),
    *(b"null", b"true", b"[]", b"{}", b'""', b'"7"', b"[" * 3000, b"<a>" * 3000, b"&x;", b"*x", b"&x", b"!!x", b"~"),
    *(b"\x00", b"\xff", b"\\ud800", b"\\u0000", "\u0663\u00b2".encode(), b'"', b",", b";", b":", b"\n", b"\r"),
    *(b"#", b"..", b"x" * 5000),
]  # fmt: skip


def damaged(content: bytes, chance: random.Random) -> bytes:
    parts = re.findall(rb'"[^"\n]*"|[\w.]+|\W', content) or [b""]
    for _ in range(chance.choice([1, 1, 1, 2, 4])):
        words = [index for index, part in enumerate(parts) if len(part) > 1 or part.isalnum()]
        at = chance.choice(words) if words and chance.random() < 0.8 else chance.randrange(len(parts))
        parts[at] = chance.choice([*WORDS, *chance.choices(parts, k=6), parts[at] * 2])
    return b"".join(parts[: chance.randrange(len(parts))] if chance.random() < 0.05 else parts)


@pytest.mark.parametrize("format", [*FORMATS, "sizes"])
def test_damaged_files(tmp_path, format):
    files = {"sizes.csv": SIZES} if format == "sizes" else FORMATS[format]
    root = write(tmp_path, files | (FORMATS["yolo"] if format == "sizes" else IMAGES))
    chance, outcomes = random.Random(0), set()
    for _ in range(ROUNDS):
        name = chance.choice(list(files))
        content = damaged(files[name].encode(), chance)
        write(root, {**files, name: content})
        try:
            dataset = da.read_dataset(root, image_sizes=root / name if format == "sizes" else None)
        except da.DatasetError:
            outcomes.add("refused")
            continue
        outcomes.add("read")
        assert dataset.boxes.isfinite().all(), content
        assert (dataset.boxes[:, 2:] >= dataset.boxes[:, :2]).all(), content
        assert ((dataset.labels >= 0) & (dataset.labels < len(dataset.class_names))).all(), content
        assert (dataset.image_sizes >= 0).all(), content
    assert "read" in outcomes
