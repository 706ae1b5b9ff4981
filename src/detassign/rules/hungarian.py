"""DETR's one-to-one matching."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from detassign.backends.plan import IMAGE, PRIOR
from detassign.formulas.boxes import giou
from detassign.formulas.classes import focal_cost
from detassign.formulas.distances import center_size_l1, corner_l1
from detassign.formulas.expression import constant
from detassign.rules.base import Rule
from detassign.steps.exclusion import predicts_in_region
from detassign.steps.finish import finish
from detassign.steps.matching import Matching
from detassign.steps.matrix import export_costs
from detassign.steps.runner import run
from detassign.steps.scene import Scene
from detassign.structures.assignment import BACKGROUND, Assignment
from detassign.structures.batch import Batch
from detassign.structures.layout import Layout

_PAIRS_PER_THREAD = 200_000  # Fewer are solved before a thread has paid for its start.


@dataclass(frozen=True)
class Hungarian(Rule):
    """Each object gets one query, and each query one object at most, at the least total cost.

    Carion et al., DETR, 2020; the defaults are Deformable DETR's. The priors are `Priors.queries`, or any others: only
    their number and the image's size are read. A query lies where its predicted box does, so a background query is
    ignored if that box is centred in an ignore region. SciPy solves each image on the CPU, and decides ties, so the
    call waits for a GPU. Memory grows with objects x queries.

    Attributes:
        class_cost: What the object's class adds to the `"focal"` loss, or minus its `"probability"` (DETR).
        l1_weight: Weight of the boxes' L1 distance, in shares of the image's own size.
        l1_format: Whether that compares centre and size, `"cxcywh"`, or corners, `"xyxy"`.

    >>> import torch, detassign as da
    >>> objects = da.Objects.from_list([torch.tensor([[10.0, 10, 30, 30]])], [torch.tensor([0])])
    >>> boxes = torch.tensor([[[40.0, 40, 60, 60], [12, 10, 30, 32]]])
    >>> queries = da.Priors.queries(2, objects, image_size=(64, 64))
    >>> Hungarian()(queries, objects, da.Predictions(torch.zeros(1, 2, 3), boxes)).matched.tolist()
    [[-1, 0]]
    """

    class_cost: Literal["focal", "probability"] = "focal"
    class_weight: float = 2.0
    l1_weight: float = 5.0
    giou_weight: float = 2.0
    l1_format: Literal["cxcywh", "xyxy"] = "cxcywh"
    focal_alpha: float = 0.25
    focal_gamma: float = 2.0

    def __post_init__(self) -> None:
        self._check_choice("class_cost", ("focal", "probability"))
        self._check_choice("l1_format", ("cxcywh", "xyxy"))
        self._check_number("class_weight", "l1_weight", "giou_weight", "focal_gamma")
        self._check_number("focal_alpha", high=1)

    def most_positives(self, layout: Layout) -> int | None:
        return 1

    def assign(self, batch: Batch, generator: torch.Generator | None, epoch: float | None) -> Assignment:
        solve = _solve
        if torch.compiler.is_compiling():  # As a decorator, this would load the compiler on import.
            solve = torch.compiler.disable(_solve)  # type: ignore[no-untyped-call]
        owner = solve(run(self, batch, "costs")["costs"], batch.objects.image, batch.objects.batch_size)
        return Assignment(run(self, batch.extended(owner=owner), "decide")["matched"], batch.objects)

    @property
    def is_one_to_one(self) -> bool:
        return True

    def costs(self, scene: Scene) -> None:
        pair = scene.pair
        if self.class_cost == "focal":
            class_cost = focal_cost(pair.chance(), self.focal_alpha, self.focal_gamma)
        else:
            class_cost = -pair.score
        l1 = center_size_l1 if self.l1_format == "cxcywh" else corner_l1
        distance = l1(pair.predicted, pair.object, pair.image_size or pair.padded_size)
        overlap = giou(pair.predicted, pair.object)
        export_costs(scene, self.class_weight * class_cost + self.l1_weight * distance - self.giou_weight * overlap)

    def decide(self, scene: Scene) -> None:
        positives = Matching(scene, scene.pair.tensors["owner"][IMAGE, PRIOR], constant(0.0))
        finish(positives, ignored=scene.has_regions and predicts_in_region(scene))


def _solve(costs: Tensor, image: Tensor, images: int) -> Tensor:
    """`[B, A]` int32: each query's object, from the `[N, A]` costs."""
    table, image_of = costs.cpu().numpy(), image.cpu().numpy()
    owner = np.full((images, table.shape[1]), BACKGROUND, np.int32)

    def solve(number: int) -> None:
        (objects,) = np.nonzero(image_of == number)
        rows, queries = _cheapest_matching(table[objects])
        owner[number, queries] = objects[rows]

    threads = min(torch.get_num_threads(), images, table.size // _PAIRS_PER_THREAD)
    with ThreadPoolExecutor(max(threads, 1)) as pool:  # SciPy releases the GIL.
        list((pool.map if threads > 1 else map)(solve, range(images)))
    return torch.from_numpy(owner).to(costs.device)


def _cheapest_matching(costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of as many finite costs as can be matched, at the least total."""
    from scipy.optimize import linear_sum_assignment  # Slow to import, and no other rule needs it.

    allowed = np.isfinite(costs)
    if allowed.all():
        rows, columns = linear_sum_assignment(costs)
        return rows, columns
    # Objects that take no part are dropped, so that they cannot change how SciPy decides a tie.
    (kept,) = allowed.any(1).nonzero()
    costs, allowed = costs[kept].astype(np.float64), allowed[kept]
    try:
        rows, columns = linear_sum_assignment(costs)
    except ValueError:  # Too few queries are sound. One more match must then outweigh any difference in cost.
        penalty = 2 * len(kept) * (np.abs(costs[allowed]).max() + 1)
        rows, columns = linear_sum_assignment(np.where(allowed, costs, penalty))
    real = allowed[rows, columns]
    return kept[rows[real]], columns[real]
