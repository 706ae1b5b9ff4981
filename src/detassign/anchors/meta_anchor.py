"""MetaAnchor: a head's last layer, generated from the anchors' shapes."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from detassign.structures.checks import FLOATS, INTEGERS, check_count, check_tensor, positive_pair
from detassign.structures.layout import send


class MetaAnchor(nn.Module):
    """A convolution whose filters are a function of an anchor's shape, so that the shapes may change at any step.

    Yang et al., MetaAnchor, 2018. An anchor is `a = (ln(h / H0), ln(w / W0))` for its level's reference shape, and its
    weights and biases are `base + expand(relu(embed(a)))`. A head has one of these for classes and one for boxes.
    Assignment is that of any anchor rule, on a `Grid` with the step's shapes.

    Args:
        in_channels: Those of the feature maps.
        out_channels: The outputs for one anchor: its classes, or 4 for a box.
        kernel_size: Odd. Maps keep their size.
        hidden: The generator's width.
        data_dependent: Add a linear function of each image's mean feature inside the ReLU.

    >>> head = MetaAnchor(in_channels=8, out_channels=4)
    >>> head(torch.rand(2, 8, 5, 5), shapes=[(32, 32), (16, 64), (64, 16)], reference=(32, 32)).shape
    torch.Size([2, 75, 4])
    """

    def __init__(
        self, in_channels: int, out_channels: int, kernel_size: int = 3, hidden: int = 128, data_dependent: bool = False
    ) -> None:
        super().__init__()
        counts = {"in_channels": in_channels, "out_channels": out_channels, "kernel_size": kernel_size}
        for name, value in (counts | {"hidden": hidden}).items():
            check_count(name, value)
        if kernel_size % 2 == 0:
            raise ValueError(f"kernel_size is {kernel_size}; expected an odd number")
        self.in_channels, self.out_channels, self.kernel_size = in_channels, out_channels, kernel_size
        # One row for each output: its weights, then its bias.
        self.base = nn.Parameter(torch.zeros(out_channels, in_channels * kernel_size**2 + 1))
        self.embed = nn.Linear(2, hidden, bias=False)
        self.context = nn.Linear(in_channels, hidden, bias=False) if data_dependent else None
        self.expand = nn.Linear(hidden, self.base.numel(), bias=False)
        # As small as a detection head usually starts, with the shapes a lesser part of it.
        nn.init.normal_(self.base[:, :-1], std=0.01)
        nn.init.normal_(self.expand.weight, std=0.01 / hidden**0.5)

    def filters(
        self,
        shapes: Sequence[Sequence[float]] | Tensor,
        reference: float | Sequence[float],
        features: Tensor | None = None,
    ) -> Tensor:
        """`[K, *base.shape]` for K shapes (width, height). If data-dependent, `[B, K, *base.shape]`.

        The values in a tensor of shapes are not checked, which would wait for a GPU.
        """
        if not isinstance(shapes, Tensor):
            shapes = send([positive_pair("a shape", shape) for shape in shapes], torch.float32, self.base.device)
        check_tensor("shapes", shapes, ("K", 2), FLOATS + INTEGERS, self.base)
        width, height = positive_pair("reference", reference)
        relative = torch.stack([shapes[:, 1] / height, shapes[:, 0] / width], 1)
        hidden = self.embed(relative.log().to(self.base.dtype))
        if self.context is not None:
            if features is None:
                raise ValueError("features is None; a data-dependent MetaAnchor needs the feature map")
            hidden = hidden + self.context(features.mean((2, 3)))[:, None]
        change: Tensor = self.expand(hidden.relu())
        return self.base + change.view(*change.shape[:-1], *self.base.shape)

    def forward(
        self, features: Tensor, shapes: Sequence[Sequence[float]] | Tensor, reference: float | Sequence[float]
    ) -> Tensor:
        """`[B, H * W * K, out_channels]` from one level's `[B, in_channels, H, W]`, in the order of a `Grid`."""
        check_tensor("features", features, ("B", self.in_channels, "H", "W"), FLOATS, self.base)
        images, _, rows, columns = features.shape
        filters = self.filters(shapes, reference, features).flatten(0, -2)
        weight = filters[:, :-1].reshape(-1, self.in_channels, self.kernel_size, self.kernel_size)
        # With filters of its own, each image is one group of a single convolution.
        groups = 1 if self.context is None else images
        grouped = features.reshape(images // groups, -1, rows, columns)
        outputs = nn.functional.conv2d(grouped, weight, filters[:, -1], padding=self.kernel_size // 2, groups=groups)
        return outputs.reshape(images, -1, rows * columns).mT.reshape(images, -1, self.out_channels)
