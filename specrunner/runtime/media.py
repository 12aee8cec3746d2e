"""Images and sound as tensors."""

from __future__ import annotations

import base64
import io
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from specrunner.runtime.errors import BuildError

if TYPE_CHECKING:
    from PIL.Image import Image

_MODES = {1: "L", 3: "RGB", 4: "RGBA"}
_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_THUMBNAIL = (160, 160)


def read_image(path: Path, reading: Mapping[str, Any]) -> Tensor:
    """`[1, channels, height, width]` in float64, from 0 to 1 unless `normalize` is written."""
    from PIL.Image import Resampling

    channels = reading.get("channels", 3)
    image = _upright(path)
    # Pillow's conversion would clip what has more than 8 bits.
    is_deep = image.mode == "F" or image.mode.startswith("I")
    white = 1 if image.mode == "F" else 65535 if is_deep else 255
    image = image.convert("F") if is_deep else image.convert("RGBA").convert(_MODES[channels])
    if size := reading.get("resize"):
        image = image.resize((size[-1], size[0]), Resampling.BILINEAR)
    pixels = torch.from_numpy(np.atleast_3d(np.array(image, dtype=np.float64))).permute(2, 0, 1) / white
    if is_deep:
        pixels = torch.cat([pixels, pixels, pixels, torch.ones_like(pixels)])[:channels]
    if normalize := reading.get("normalize"):
        statistics = _IMAGENET if normalize == "imagenet" else normalize
        mean, std = (pixels.new_tensor(statistics[key]).reshape(-1, 1, 1) for key in ("mean", "std"))
        pixels = (pixels - mean) / std
    return pixels[None].contiguous()


def thumbnail(path: Path) -> str:
    """A small PNG of the image, as a `data:` URI."""
    image = _upright(path)
    if image.mode.startswith("I"):
        image = image.convert("I").point(lambda level: level / 257)
    image = image.convert("RGB")
    image.thumbnail(_THUMBNAIL)
    image.info.clear()
    image.save(file := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def _upright(path: Path) -> Image:
    from PIL import Image, ImageOps

    with Image.open(path) as image:
        return ImageOps.exif_transpose(image)


def read_sound(path: Path) -> Tensor:
    """`[channels, samples]` in float64, from -1 to 1, at the file's own rate."""
    import soundfile  # type: ignore[import-untyped]

    with path.open("rb") as stream, soundfile.SoundFile(stream) as file:
        # libsndfile reads what there is of a file that was cut short. A stream states a length near 2**32.
        if (short := re.search(r"data : (\d+) \(should be", file.extra_info)) and int(
            short[1]
        ) < 2**31 - 2**16:
            raise BuildError(f"`{path.name}` is cut short: it has fewer samples than its header says.")
        return torch.from_numpy(file.read(dtype="float64", always_2d=True).T.copy())
