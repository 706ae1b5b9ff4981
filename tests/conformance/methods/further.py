import detassign as da
from tests.conformance.loading import Case, check_assignment, method, stored_scene
from tests.support.running import assert_same_matches
from tests.support.scenes import Scene


@method("dynamic_soft_label")
def soft_label(case: Case) -> da.DynamicSoftLabel:
    return da.DynamicSoftLabel(
        **case.same("soft_center_radius", "class_cost", "k_from"),
        **case.options(iou_topk="top_ious", iou_weight="iou_cost_weight"),
    )


def check_candidates(case: Case, result: da.MixtureAssignment) -> None:
    assert_same_matches(result.candidates.cpu(), case.arrays["candidates"])
    check_assignment(case, result)


@method("paa", check=check_candidates)
def paa(case: Case) -> da.PAA:
    return da.PAA(**case.same("candidate_iou", "topk", "box_weight", "focal_alpha", "focal_gamma"))


@method("uniform")
def uniform(case: Case) -> da.UniformMatching:
    return da.UniformMatching(
        **case.same("topk"), **case.options(positive_iou="pos_ignore_iou", ignore_iou="neg_ignore_iou")
    )


@method("nwd")
def nwd(case: Case) -> da.NWD | da.RankedNWD:
    if case.params["rule"] == "rank":
        return da.RankedNWD(**case.same("topk", "constant"), **case.options(negative_similarity="neg_threshold"))
    return da.NWD(
        **case.same("constant"),
        **case.options(
            positive_iou="pos_threshold", negative_iou="neg_threshold", low_quality_iou="min_pos_similarity"
        ),
    )


@method("rfla")
def rfla(case: Case) -> da.RFLA:
    return da.RFLA(
        **case.same("distance", "topk", "second_topk", "shrink", "require_inside"),
        **case.options(negative_similarity="neg_threshold"),
    )


def queries_scene(case: Case) -> Scene:
    class Queries(Scene):
        def priors(self) -> da.Priors:
            return da.Priors.queries(self.logits.shape[1], self.objects(), case.meta["image_size"])

    column = -1 if case.params["class_cost"] == "softmax" else None
    return Queries(**vars(stored_scene(case))).replace(background_column=column)


@method("hungarian", scene=queries_scene)
def hungarian(case: Case) -> da.Hungarian:
    return da.Hungarian(
        class_cost={"focal": "focal", "softmax": "probability"}[case.params["class_cost"]],
        **case.same("class_weight", "l1_weight", "giou_weight", "focal_alpha", "focal_gamma"),
        **case.options(l1_format="l1_cost_format"),
    )
