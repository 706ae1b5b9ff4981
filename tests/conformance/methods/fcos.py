import detassign as da
from tests.conformance.loading import Case, method


@method("fcos")
def fcos(case: Case) -> da.FCOS:
    return da.FCOS(**case.same("center_radius", "size_ranges", "range_inclusive"))
