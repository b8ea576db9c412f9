"""The timestep encoder for images."""

from itertools import pairwise
from typing import Literal

import gin
import numpy as np
import torch
from torch import Tensor, nn

from ..data import Spaces, UserError
from ..data.errors import warn_once
from ..data.ranges import Count, PositiveInt
from .layers import MLP, Activation, Norm, make_activation, make_norm
from .moments import InputNorm, PixelNorm
from .tstep import Features, TstepEncoder


def random_shift(images: Tensor, pixels: int) -> Tensor:
    """Shifts each image of (N, height, width, channels) by up to `pixels` in each direction, repeating its edge."""
    count, height, width, _ = images.shape
    dy, dx = torch.randint(-pixels, pixels + 1, (2, count, 1), device=images.device)
    ys = (torch.arange(height, device=images.device) + dy).clamp(0, height - 1)
    xs = (torch.arange(width, device=images.device) + dx).clamp(0, width - 1)
    image_index = torch.arange(count, device=images.device)
    return images[image_index[:, None, None], ys[:, :, None], xs[:, None, :]]


def _looks_channels_first(shape: tuple[int, ...]) -> bool:
    """Whether the first of three axes is far likelier to hold channels or frames than the last."""
    first, middle, last = shape
    return last > 4 and (2 * first <= min(middle, last) or first < middle == last)


def _find_images(spaces: Spaces, wanted: list[str] | None) -> list[str]:
    """The keys to convolve. Beside plain images, a stack of colour frames counts only if it is `wanted`."""
    shaped = [key for key in spaces.inputs if len(spaces.shapes[key]) in (2, 3, 4)]
    planes = [key for key in shaped if spaces.dtypes[key] == np.bool_]  # as MinAtar's are; only if nothing else is
    usable = [key for key in shaped if spaces.dtypes[key] == np.uint8] or planes
    if not usable:
        raise UserError(
            f"CNNTstepEncoder needs a uint8 image, or one of bools, but the observations are "
            f"{spaces.observation_space}. Use FFTstepEncoder, or give the image's Box the dtype uint8."
        )
    if wanted is not None:
        if not wanted or not set(wanted) <= set(usable):
            raise UserError(f"CNNTstepEncoder.image_keys is {wanted}. Name one or more of the images {usable}.")
        return [key for key in usable if key in wanted]
    found = [key for key in usable if len(spaces.shapes[key]) < 4] or usable
    if found != usable:
        warn_once(
            f"CNNTstepEncoder convolves only {found}, and reads the other images as flat vectors. To convolve them "
            f"all, bind CNNTstepEncoder.image_keys = {usable}."
        )
    return found


@gin.configurable
class CNNTstepEncoder(TstepEncoder):
    """A convolutional network for each image in the observation, which is any uint8 key of two or three dimensions,
    or a stack of colour frames. If there is none, keys of bools count. An MLP then reads their outputs, the other
    keys, and the previous reward and action.
    Each entry of `channels` adds a 3x3 convolution of stride 2, and `shift_pixels` augments the training images."""

    def __init__(
        self,
        spaces: Spaces,
        channels: tuple[PositiveInt, ...] = (16, 32, 32),  # the output channels of each convolution
        channels_first: bool | None = None,  # True for (channels, height, width). None refuses what looks like that.
        shift_pixels: Count = 0,  # the largest random shift of a training image
        n_layers: Count = 1,  # hidden layers of the MLP
        d_hidden: PositiveInt = 256,
        d_output: PositiveInt = 256,
        norm: Norm = "layer",  # applied to the output
        activation: Activation = "leaky_relu",
        hide_rl2s: bool = False,  # True replaces the previous reward and action with zeros
        normalize_inputs: bool = True,  # standardise the inputs that are not images with InputNorm
        image_keys: list[str] | None = None,  # the keys to convolve; None finds them by their dtype and shape
        standardize_pixels: bool = False,  # by the running mean image and deviation; False scales to [-1, 1]
        init: Literal["torch", "orthogonal"] = "torch",  # 'orthogonal' keeps a signal's size through the layers
    ) -> None:
        super().__init__()
        self.d_output = d_output
        self.channels_first = channels_first
        self.shift_pixels = shift_pixels
        self.image_keys = _find_images(spaces, image_keys)
        self.features = Features(spaces, [key for key in spaces.inputs if key not in self.image_keys], hide_rl2s)
        self.input_norm = InputNorm(self.features.width) if normalize_inputs else nn.Identity()
        self.convolutions = nn.ModuleList()
        width = self.features.width
        for key in self.image_keys:
            self._check_layout(key, spaces.shapes[key])
            blank = self._channels_last(torch.zeros(1, *spaces.shapes[key])).permute(0, 3, 1, 2)
            stack = nn.Sequential()
            for channels_in, channels_out in pairwise((blank.shape[1], *channels)):
                stack.append(nn.Conv2d(channels_in, channels_out, 3, stride=2, padding=1))
                stack.append(make_activation(activation))
            self.convolutions.append(stack)
            width += stack(blank).numel()  # a blank image shows how many features come out
        self.mlp = MLP(width, d_hidden, n_layers, d_output, activation)
        self.norm = make_norm(norm, d_output)
        shapes = [self._channels_last(torch.empty(0, *spaces.shapes[key])).shape[1:] for key in self.image_keys]
        self.pixel_norms = nn.ModuleList(PixelNorm(shape.numel()) for shape in shapes if standardize_pixels)
        if init == "orthogonal":
            for layer in self.modules():
                if isinstance(layer, nn.Conv2d | nn.Linear):
                    nn.init.orthogonal_(layer.weight, 2**0.5)
                    nn.init.zeros_(layer.bias)  # pyright: ignore[reportArgumentType]

    def _check_layout(self, key: str, shape: tuple[int, ...]) -> None:
        if len(shape) == 2 or (len(shape) == 4 and self.channels_first):
            return
        frame = shape[-3:]
        if _looks_channels_first(frame[::-1] if self.channels_first else frame):
            _, height, width, channels = self._channels_last(torch.empty(0, *shape)).shape
            message = (
                f"CNNTstepEncoder reads '{key}', of shape {shape}, as a {height} x {width} image of {channels} "
                f"channels. If the channels, or a stack's frames, come {'last' if self.channels_first else 'first'}, "
                f"bind CNNTstepEncoder.channels_first = {not self.channels_first}."
            )
            if self.channels_first is None:
                raise UserError(f"{message} If not, bind it to False.")
            warn_once(message)

    def _channels_last(self, images: Tensor) -> Tensor:
        """Returns the images as (N, height, width, channels). A greyscale image gets one channel, and the frames of a
        stack lie side by side in the channels."""
        if images.ndim == 3:
            return images[..., None]
        if images.ndim == 5:
            # `channels_first` may be set for a grey stack beside this one, so the colours' axis must be the shorter.
            colours_first = self.channels_first and images.shape[2] <= images.shape[4]
            return (images.permute(0, 3, 4, 1, 2) if colours_first else images.permute(0, 2, 3, 1, 4)).flatten(3)
        return images.permute(0, 2, 3, 1) if self.channels_first else images

    def forward(self, observations: dict[str, Tensor], rl2: Tensor) -> Tensor:
        parts = [self.input_norm(self.features(observations, rl2))]
        for number, (key, stack) in enumerate(zip(self.image_keys, self.convolutions, strict=True)):
            images = self._channels_last(observations[key])
            if self.pixel_norms:
                pixels = self.pixel_norms[number](images)
            else:
                pixels = images / (0.5 if images.dtype == torch.bool else 127.5) - 1  # in [-1, 1]
            if self.training and self.shift_pixels:
                pixels = random_shift(pixels, self.shift_pixels)
            parts.append(stack(pixels.permute(0, 3, 1, 2)).flatten(1))
        return self.norm(self.mlp(torch.cat(parts, 1)))
