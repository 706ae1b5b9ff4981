"""The rules for tiny objects in which each object takes its nearest anchors, however far they are."""

import math
from dataclasses import dataclass
from typing import Literal

from detassign.formulas.boxes import depth
from detassign.formulas.distances import kl_divergence, squared_wasserstein
from detassign.formulas.expression import Value
from detassign.rules.anchor_rule import AnchorRule
from detassign.steps.bounds import Distance, anchors_within, around_center, least
from detassign.steps.finish import finish
from detassign.steps.pairs import Pairs
from detassign.steps.scene import Scene


@dataclass(frozen=True)
class _Ranking:
    """The anchors, scaled about their centres, in order of their distance to each object.

    The peers rank by a similarity, which underflows for a large object and makes all anchors tie.
    """

    scene: Scene
    measure: Distance
    scale: float = 1.0

    @property
    def distance(self) -> Value:
        pair = self.scene.pair
        return self.measure(pair.anchor if self.scale == 1 else pair.anchor.scaled(self.scale), pair.object)

    def kth_distance(self, k: int) -> Value:
        return -least(k, self.distance, around_center(self.scene, k), self.within).cutoff

    def within(self, most: Value) -> Pairs:
        near = anchors_within(self.scene, self.measure, most, self.scale)
        return near.where((self.distance <= most) & (self.distance < math.inf))


@dataclass(frozen=True)
class RankedNWD(AnchorRule):
    """Each object takes its `topk` anchors of least Wasserstein distance, and all that tie with the last of them.

    Xu et al., Detecting Tiny Objects in Aerial Images (NWD-RKA), 2022. The last object wins a dispute, not the nearest.

    Attributes:
        negative_similarity: Another anchor is background if its similarity to every object is below this, and
            ignored otherwise. The similarity is `exp(-distance / constant)`.
        constant: In pixels: about the mean size of the data's objects.
    """

    topk: int = 2
    negative_similarity: float = 0.3
    constant: float = 12.7

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_count("topk")
        self._check_positive("constant", "negative_similarity")
        self._check_number("negative_similarity", high=1)

    @property
    def reads_predictions(self) -> bool:
        return False

    def recipe(self, scene: Scene) -> None:
        self._remove_excluded(scene, scene.pair.anchor)
        ranking = _Ranking(scene, squared_wasserstein)
        positives = ranking.within(ranking.kth_distance(self.topk)).best_object(last=True)
        similar = ranking.within((self.constant * math.log(self.negative_similarity)) ** 2)
        finish(positives, ignored=similar.covers_prior())


@dataclass(frozen=True)
class RFLA(AnchorRule):
    """Each object takes the priors whose receptive fields are most like it, and a few more once those are shrunk.

    Xu et al., RFLA, 2022. A prior's box stands for its receptive field. Priors that tie with an object's last are
    taken too. In each stage the last object wins a dispute, not the nearest.

    Attributes:
        distance: Between the boxes as Gaussians: the `"kl"` divergence, or the squared `"wasserstein"` distance.
        topk: How many priors an object takes in the first stage.
        second_topk: How many in the second, which leaves the positives of the first alone.
        shrink: The factor of the priors' sides in the second stage.
        negative_similarity: Another prior is background if, once shrunk, its `1 / (1 + distance)` to every object is
            below this, and ignored otherwise.
        require_inside: A positive that is not centred inside its object becomes background.
    """

    distance: Literal["kl", "wasserstein"] = "kl"
    topk: int = 3
    second_topk: int = 1
    shrink: float = 0.9
    negative_similarity: float = 0.8
    require_inside: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_choice("distance", ("kl", "wasserstein"))
        self._check_count("topk", "second_topk")
        self._check_positive("shrink", "negative_similarity")
        self._check_number("negative_similarity", high=1)

    @property
    def reads_predictions(self) -> bool:
        return False

    def recipe(self, scene: Scene) -> None:
        pair = scene.pair
        self._remove_excluded(scene, pair.anchor)
        measure = kl_divergence if self.distance == "kl" else squared_wasserstein
        full, shrunk = _Ranking(scene, measure), _Ranking(scene, measure, self.shrink)

        limit = full.kth_distance(self.topk)
        further = shrunk.within(shrunk.kth_distance(self.second_topk)).where(full.distance > limit)
        positives = full.within(limit).then(further).best_object(last=True)
        ignored = shrunk.within(1 / self.negative_similarity - 1).covers_prior() & (positives.owner < 0)
        if self.require_inside:
            positives = positives.where(depth(pair.center, pair.object) > 0)
        finish(positives, ignored=ignored)
