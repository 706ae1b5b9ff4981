"""The threshold matcher with the normalised Wasserstein distance in place of IoU."""

from dataclasses import dataclass

from detassign.formulas.distances import squared_wasserstein
from detassign.formulas.expression import Value
from detassign.formulas.ops import exp, log, sqrt
from detassign.rules.max_iou import MaxIoU
from detassign.steps.bounds import anchors_within
from detassign.steps.pair import Pair
from detassign.steps.pairs import Pairs
from detassign.steps.scene import Scene


@dataclass(frozen=True)
class NWD(MaxIoU):
    """`MaxIoU` on the similarity `exp(-Wasserstein distance / constant)`, which suits objects of a few pixels.

    Wang et al., A Normalized Gaussian Wasserstein Distance for Tiny Object Detection, 2021. The thresholds keep their
    names, and apply to that similarity. `RankedNWD` has the same authors' later rule.

    Attributes:
        constant: In pixels: about the mean size of the data's objects.

    >>> import torch, detassign as da
    >>> objects = da.Objects.from_list([torch.tensor([[0.0, 0, 4, 4]])], [torch.tensor([0])])
    >>> anchors = da.Priors(torch.tensor([[4.0, 0, 8, 4], [10, 0, 14, 4], [20, 0, 24, 4]]))
    >>> NWD()(anchors, objects).matched.tolist()
    [[0, -2, -1]]
    """

    positive_iou: float = 0.7
    negative_iou: float = 0.3
    low_quality_iou: float = 0.3
    constant: float = 12.8

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_positive("constant")
        self._check_choice("low_quality", ("none", "claim", "claim_first"))

    def _overlap(self, pair: Pair) -> Value:
        return exp(-sqrt(squared_wasserstein(pair.anchor, pair.object)) / self.constant)

    def _reaching(self, scene: Scene, least: Value) -> Pairs:
        return anchors_within(scene, squared_wasserstein, (self.constant * log(least)) ** 2)
