"""Two real processes, of which the second has no objects."""

from datetime import timedelta

import torch
import torch.distributed as dist
from torch import nn

import detassign as da
from tests.losses.heads import CRITERIA, usual

AVERAGED = {"atss", "fcos", "fcos_center", "ota", "tood", "autoassign"}


class Head(nn.Module):
    """Its parameters are its outputs."""

    def __init__(self, name, average):
        super().__init__()
        self.criterion = da.criterion(name, average_over_ranks=average)
        self.outputs = nn.ParameterDict({k: v.clone() for k, v in usual(name)[1]._asdict().items() if v is not None})

    def forward(self, scene):
        outputs = da.HeadOutputs(*map(self.outputs.get, da.HeadOutputs._fields))
        return self.criterion(scene.priors(), scene.objects(), outputs).total


def train(rank, folder):
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/store", timedelta(seconds=120), world_size=2, rank=rank)
    totals = {}
    for name in CRITERIA:
        scene = usual(name)[0].take(torch.arange(0 if rank else 5))
        model = nn.parallel.DistributedDataParallel(Head(name, average=True))
        for _ in range(2):  # The second step raises if the first left a parameter out.
            total = model(scene)
            total.backward()
        totals[name] = total.item()
        assert all(parameter.grad.isfinite().all() for parameter in model.parameters())
    if rank == 0:  # These would hang if they looked for the other rank.
        totals["alone"] = Head("fcos_torchvision", average=False)(usual("fcos_torchvision")[0]).item()
        totals["validating"] = Head("fcos_torchvision", average=True).eval()(usual("fcos_torchvision")[0]).item()
        torch.save(totals, folder / "totals.pt")
    dist.barrier()
    dist.destroy_process_group()


def test_a_rank_without_objects(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    alone = {name: sum(usual(name)[2].terms.values()).item() for name in CRITERIA}  # This also compiles, once.
    torch.multiprocessing.spawn(train, (tmp_path,), nprocs=2)
    totals = torch.load(tmp_path / "totals.pt")
    for key in ("alone", "validating"):
        torch.testing.assert_close(totals[key], alone["fcos_torchvision"], rtol=1e-5, atol=0)
    for name in ("fcos", "ota", "yolox"):  # The mean number of positives is half this rank's.
        torch.testing.assert_close(totals[name], 2 * alone[name], rtol=1e-5, atol=0)


def test_presets_average_where_their_peers_do():
    built_in = [*AVERAGED, "retinanet", "fcos_torchvision", "ssd", "rpn", "yolov5", "yolox", "yolov8", "centernet"]
    assert {name for name in built_in if da.criterion(name).average_over_ranks} == AVERAGED
