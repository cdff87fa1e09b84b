"""The fake synthesiser's decoder, which reconstructs a face from AdaIN features. Only training uses it."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional


class StyleDecoder(nn.Module):
    def __init__(self, widths: tuple[int, ...], image_size: int) -> None:
        super().__init__()
        self.image_size = image_size
        layers: list[nn.Module] = []
        for in_channels, out_channels in pairwise((*widths, 3)):
            layers += [
                nn.Upsample(scale_factor=2),
                nn.Conv2d(in_channels, out_channels, 3, padding=1),
                nn.ReLU(),
            ]
            layers += [nn.Conv2d(out_channels, out_channels, 3, padding=1), nn.ReLU()]
        self.layers = nn.Sequential(*layers[:-1], nn.Sigmoid())

    def forward(self, stylized: Tensor) -> Tensor:
        """Decode B×C×h×w features to B×S×S×3 RGB faces, 0 to 255."""
        faces = functional.interpolate(self.layers(stylized), self.image_size, mode="bilinear")
        return 255 * faces.permute(0, 2, 3, 1)
