"""Pascal VOC: one XML file for each image, with `bndbox` corners or roLabelImg's `robndbox`."""

import os
import re
from pathlib import Path
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import defusedxml.ElementTree

from detassign.datasets.collector import DIFFICULT, Collector
from detassign.datasets.files import (
    MAX_LABEL_BYTES,
    MAX_NESTING,
    Tree,
    exists,
    head,
    list_folder,
    read_bytes,
    read_list,
    too_deep,
)
from detassign.datasets.findings import READABLE, BadRow, DatasetError, Source, quoted
from detassign.datasets.images import stem_of
from detassign.datasets.rows import numbers
from detassign.datasets.sizes import valid_size
from detassign.datasets.splits import canonical, check_split, split_of

_ROOT = re.compile(r"<annotation[\s>/]")
_LIST_OF_ONE_CLASS = re.compile(r".+_(train|val|trainval|test)")
_CORNERS, _ROTATED = ("xmin", "ymin", "xmax", "ymax"), ("cx", "cy", "w", "h", "angle")


def is_in(tree: Tree) -> bool:
    return bool(_folders(tree))


def read(tree: Tree, into: Collector) -> None:
    files, recognised = [], _folders(tree)
    for folder, names in (recognised or tree.ending(".xml")).items():
        stems = [name[: -len(".xml")] for name in names]
        listed = {} if tree.is_file else _image_sets(folder, set(stems), into)
        places, own_split = into.finder.folders_for(folder, "annotations"), split_of(folder, tree.root)
        files += [
            (folder / name, stem, listed.get(stem, own_split), places) for name, stem in zip(names, stems, strict=True)
        ]
    check_split(into.split, (split for _, _, splits, _ in files for split in splits), tree.path)
    for file, stem, splits, places in into.tracked(files, "Reading annotations"):
        root = _parse(file)
        if root.tag != "annotation":
            message = f"the root is {quoted(root.tag)}, not Pascal VOC's 'annotation'"
            if not recognised:
                raise DatasetError(f"{file}: {message}; {READABLE}")
            into.note("skipped_file", Source(file), message)
        elif into.wants(splits):
            # Renaming a pair of files leaves <filename> stale, so the file's own name comes first.
            path = into.finder.find(places, stem) or into.finder.find(places, _text(root, "filename"))
            size = root.find("size")
            sides = None if size is None else valid_size(size.findtext("height"), size.findtext("width"))
            image = into.add_image(stem, file, splits, path, sides)
            for number, element in enumerate(root.findall("object"), 1):
                try:
                    _add_object(element, image, number, into)
                except BadRow as row:
                    into.reject(file, number, row)
        else:  # A class has the same label in every split.
            for name in filter(None, (_text(element, "name") for element in root.findall("object"))):
                into.label_of(name)


def _add_object(element: Element, image: int, number: int, into: Collector) -> None:
    name = _text(element, "name")
    if not name:
        raise BadRow("unknown_class", "the object has no <name>")
    label = into.label_of(name)
    marks = DIFFICULT * (_text(element, "difficult").lower() in ("1", "1.0", "true", "yes"))
    if (box := element.find("robndbox")) is not None:
        into.add_rotated(image, number, label, _values(box, _ROTATED), marks)
    elif (box := element.find("bndbox")) is not None:
        into.add_box(image, number, label, _values(box, _CORNERS), marks)
    else:
        raise BadRow("malformed", "the object has neither <bndbox> nor <robndbox>")


def _values(box: Element, tags: tuple[str, ...]) -> list[float]:
    texts = [_text(box, tag) for tag in tags]
    if "" in texts:
        raise BadRow("malformed", f"<{box.tag}> has no <{tags[texts.index('')]}>")
    return numbers(texts)


def _text(element: Element, tag: str) -> str:
    return element.findtext(tag, "").strip()


def _folders(tree: Tree) -> dict[Path, list[str]]:
    return {
        folder: names
        for folder, names in tree.ending(".xml").items()
        if any(_ROOT.search(head(folder / name, 2**12).replace("\0", "")) for name in names[:20])
    }


def _image_sets(folder: Path, stems: set[str], into: Collector) -> dict[str, tuple[str, ...]]:
    """Each image's splits, from `ImageSets/Main` beside the folder."""
    lists = Path(os.path.abspath(folder)).parent / "ImageSets" / "Main"
    splits: dict[str, tuple[str, ...]] = {}
    for name in list_folder(lists)[0] if exists(lists, as_folder=True) else []:
        title, suffix = os.path.splitext(name)
        if suffix.lower() != ".txt" or _LIST_OF_ONE_CLASS.fullmatch(title):
            continue
        split = canonical(title)
        for number, line in read_list(lists / name):
            stem = line if line in stems else stem_of(line)
            if stem in stems:
                splits[stem] = tuple(dict.fromkeys((*splits.get(stem, ()), split)))
            elif into.wants([split]):
                into.note("missing_file", Source(lists / name, "line", number), f"{quoted(line)} has no XML file")
    return splits


def _parse(file: Path) -> Element:
    data = read_bytes(file, MAX_LABEL_BYTES)
    try:
        # No entity can be declared without a "!", and the standard parser is several times faster.
        root: Element = (defusedxml.ElementTree.fromstring if b"!" in data else ElementTree.fromstring)(data)
    except defusedxml.DefusedXmlException:
        raise DatasetError(f"{file} declares XML entities, which are not expanded; remove its DOCTYPE") from None
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DatasetError(f"{file} is not valid XML: {error}") from None
    level = [root]
    for _ in range(MAX_NESTING):
        level = [inner for element in level for inner in element if len(inner)]
        if not level:
            return root
    raise too_deep(file)
