import detassign as da
from tests.conformance.loading import Case, method


@method("tal_ultralytics", "tal_rotated")
def task_aligned(case: Case) -> da.TaskAligned:
    return da.TaskAligned(
        overlap="probiou" if case.meta["method"] == "tal_rotated" else "ciou",
        **case.options(
            topk="topk",
            final_topk="topk2",
            alpha="alpha",
            beta="beta",
            enlarge_below="enlarge_below",
            enlarge_to="enlarge_to",
        ),
    )
