"""The options that `audit`, `show` and `anchors` share."""

import importlib
import os
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

from detassign.audit.auditing import NEGLIGIBLE, Assumed, named_apart
from detassign.audit.methods import Method
from detassign.audit.placing import Scaling
from detassign.cli.terminal import CommandError, writing
from detassign.datasets.collector import Progress
from detassign.datasets.dataset import Dataset
from detassign.datasets.reading import read_dataset
from detassign.files import check_spared
from detassign.rules.base import Rule
from detassign.rules.ensure_positives import EnsurePositives

_ENSURE = "+ensure"


@Parameter(name="*", group="Data set")
@dataclass(frozen=True, kw_only=True)
class Reading:
    """How the data set is read and resized.

    Attributes:
        format: coco, yolo, voc, visdrone or dota. Needed where a folder holds several.
        split: Such as train. By default every split is read.
        image_sizes: For images of unknown size: one size such as 1920x1080, or a CSV with name, width and height.
        imgsz: The length in pixels that each image's side is scaled to.
        side: Which side that is.
        max_size: With --side short, the limit of the long side. By default 5/3 of --imgsz.
        seed: For samples, scales and fitted anchors.
    """

    format: str | None = None
    split: str | None = None
    image_sizes: str | None = None
    imgsz: int = 640
    side: Literal["long", "short"] = "long"
    max_size: int | None = None
    seed: int = 0

    def read(self, path: Path, progress: Progress, outputs: Iterable[Path] = ()) -> Dataset:
        """Refuses `outputs` that would replace a file of the data set."""
        from detassign.audit.outputs.destinations import check_not_data  # It loads the COCO reader.

        dataset = read_dataset(path, self.format, self.split, self.image_sizes, progress=progress)
        for output in outputs:
            with writing(output):
                check_spared(output, [self.image_sizes and os.path.expanduser(self.image_sizes)])
                check_not_data(output, dataset)
        return dataset

    def scaling(self, scale_range: tuple[float, float] | None = None) -> Scaling:
        return Scaling(self.imgsz, self.side, self.max_size, scale_range, self.seed)


@Parameter(name="*", group="Rule")
@dataclass(frozen=True, kw_only=True)
class Assigning:
    """What is run.

    Attributes:
        method: A preset from `detassign methods`, or `module:name` of your own Rule or Method. Repeat it for several.
            `+ensure` after the name wraps the rule in EnsurePositives.
        strides: The levels' strides, in place of the method's own, such as `--strides 4 8 16 32`.
        min_side: Count objects with a side of this many pixels or less as dropped. By default 2 for Ultralytics.
        predictions: For rules that read them, stand-ins for the start of training, its end, or both.
        weights: An Ultralytics checkpoint, in place of stand-ins. It is a pickle, so give only one that you trust.
        negligible: An object whose best target is below this is lost too. With 0, any positive is enough.
    """

    method: Annotated[tuple[str, ...], Parameter(alias="-m", negative=())] = ("yolov8",)
    strides: Annotated[tuple[float, ...] | None, Parameter(consume_multiple=True, negative=())] = None
    min_side: float | None = None
    predictions: Assumed = "both"
    weights: Path | None = None
    negligible: float = NEGLIGIBLE

    def methods(self) -> list[Method]:
        methods = [find_method(name) for name in dict.fromkeys(self.method)]
        if self.strides:
            methods = [method.with_strides(self.strides) for method in methods]
        if self.min_side is not None:
            methods = [replace(method, head=replace(method.head, min_side=self.min_side)) for method in methods]
        return named_apart(methods)


def find_method(name: str) -> Method:
    """A preset, or `module:name` with the module in the working directory or installed. Either may end in `+ensure`."""
    if name.endswith(_ENSURE):
        method = find_method(name.removesuffix(_ENSURE))
        return replace(method, name=method.name + _ENSURE, rule=EnsurePositives(method.rule))
    if ":" not in name:
        return Method.of(name)
    module, _, attribute = name.partition(":")
    folder = os.getcwd()
    sys.path.insert(0, folder)
    try:
        found: object = reduce(getattr, attribute.split("."), importlib.import_module(module))
    except Exception as error:  # It is the user's code, which can raise anything.
        raise CommandError(f"cannot load {name}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)
    if not isinstance(found, Rule | Method):
        raise CommandError(f"{name} is {found!r}; expected an instance of a Rule, or a Method")
    return Method.of(found, name=None if isinstance(found, Method) else attribute)
