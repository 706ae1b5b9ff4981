import torch

import detassign as da
from tests.conformance.loading import Case, check_assignment, check_values, method


def check_heatmap(case: Case, result: da.HeatmapAssignment) -> None:
    check_assignment(case, result)
    classes, kept = case.meta["num_classes"], result.pairs()[:, 0]
    check_values(case, heatmap=result.heatmap(classes), radius=result.radius)
    check_values(case, heatmap=result.heat(classes).dense(case.arrays["heatmap"].shape))
    if case.params["shared_cell"] == "all":
        check_values(case, pair_wh=result.sizes[kept], pair_offset=result.offsets[kept])
    else:
        check_values(case, wh_target=result.gather(result.sizes), offset_target=result.gather(result.offsets))
    assert result.heatmap(classes).dtype == torch.float32


@method("centernet", check=check_heatmap, needs_grid=True)
def centernet(case: Case) -> da.CenterNet:
    return da.CenterNet(**case.same("min_overlap", "radius_formula", "ceil_size", "clip_to_map"))
