import errno

import pytest
import torch
from matplotlib.figure import Figure

import detassign as da
from detassign.pictures.assignment import draw_assignment
from detassign.pictures.files import save
from detassign.pictures.sheet import Panel, draw_sheet

GRID = da.Grid((32, 32), strides=(8, 16))


@pytest.fixture
def assignment():
    """Image 1 has an object with a positive on each level, a lost one and a padding row. Image 2 is empty."""
    boxes = torch.tensor([[0.0, 0, 9, 9], [8, 0, 30, 14], [2, 24, 4, 26], [0, 0, 1, 1]])
    valid = torch.tensor([True, True, True, False])
    objects = da.Objects(boxes, torch.zeros(4, dtype=torch.int64), torch.tensor([0, 1, 1, 1]), 3, valid=valid)
    matched = torch.full((3, len(GRID)), da.BACKGROUND, dtype=torch.int32)
    matched[0, 0], matched[1, [1, 17]], matched[1, 5] = 0, 1, da.IGNORED
    return da.Assignment(matched, objects)


def test_one_image_is_drawn_with_positives_by_level_and_lost_objects_apart(assignment):
    axes = Figure().add_subplot()
    draw_assignment(axes, GRID, assignment, image=1)
    dots = {line.get_label(): line.get_xydata().tolist() for line in axes.lines if "stride" in line.get_label()}
    assert dots == {"stride 8": [[12, 4]], "stride 16": [[24, 8]]}
    boxes = {c.get_label(): [path.get_extents().extents.tolist() for path in c.get_paths()] for c in axes.collections}
    assert boxes == {"objects": [[8, 0, 30, 14]], "lost objects": [[2, 24, 4, 26]]}


def dots_of(axes):
    return {line.get_label(): line.get_xydata().tolist() for line in axes.lines if not line.get_label().startswith("_")}


def test_proposals_outside_the_sample_are_pale_and_the_legend_has_only_marks_in_use(assignment):
    sampled = torch.zeros_like(assignment.positive)
    sampled[1, [0, 1]] = True
    priors = da.Priors(GRID.boxes().expand(3, -1, -1), image_size=GRID.size)
    figure = draw_sheet([Panel("a rule", priors, da.SampledAssignment(assignment, sampled), image=1)])
    [axes], pale = figure.axes, "unsampled, or of low weight"
    assert dots_of(axes) == {"proposal": [[12, 4]], pale: [[24, 8]]}
    assert axes.texts[0].get_text() == "2 of 20 boxes positive, 1 + 1 sampled"
    assert [text.get_text() for text in figure.legends[0].texts][:3] == ["proposal", pale, "object"]


def test_priors_need_an_image_size(assignment):
    with pytest.raises(ValueError, match="give Priors an image_size"):
        draw_sheet([Panel("a rule", da.Priors(GRID.boxes()), assignment)])


def test_the_heat_map_is_that_of_the_image_and_peaks_under_its_dot():
    boxes = [torch.tensor([[0.0, 0, 8, 8]]), torch.tensor([[8.0, 0, 56, 32]])]
    objects, grid = (
        da.Objects.from_list(boxes, [torch.tensor([0]), torch.tensor([2])]),
        da.Grid((32, 64), [4], offset=0),
    )
    axes = Figure().add_subplot()
    with da.backend("reference"):
        assignment = da.get("centernet")(grid, objects)
        draw_assignment(axes, grid, assignment, image=1)
        assert axes.images[0].get_array().tolist() == assignment.heatmap(3)[1, :, 2].view(8, 16).tolist()
    assert list(axes.images[0].get_extent()) == [-2, 62, 30, -2]
    assert dots_of(axes) == {"stride 4": [[32, 16]]}


def test_each_panel_counts_its_own_image(assignment):
    figure = draw_sheet([Panel("a rule", GRID, assignment, image) for image in range(3)], "title")
    assert [[text.get_text() for text in axes.texts] for axes in figure.axes] == [
        ["1 of 20 points positive", "none lost"],
        ["2 of 20 points positive", "1 lost"],
        ["0 of 20 points positive", "none lost"],
    ]


def test_a_failed_write_keeps_the_old_picture(tmp_path):
    class OnFullDisk(Figure):
        def savefig(self, file, **options):
            file.write(b"half")
            raise OSError(errno.ENOSPC, "No space left on device")

    path = tmp_path / "a.png"
    path.write_bytes(b"old")
    with pytest.raises(OSError, match="No space"):
        save(OnFullDisk(), path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"


@pytest.mark.parametrize(("name", "start"), [("a.PNG", b"\x89PNG"), ("a.jpg", b"\xff\xd8"), ("a.pdf", b"%PDF")])
def test_the_suffix_picks_the_format(tmp_path, name, start):
    save(Figure(figsize=(1, 1)), tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(start)
