"""Makes a function that draws random numbers draw the same ones on every call."""

import random
from typing import Any

import numpy as np
import torch


class RandomState:
    """The state of every global generator at one moment."""

    def __init__(self) -> None:
        self._torch = torch.get_rng_state()
        self._cuda = torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else []
        self._numpy: Any = np.random.get_state(legacy=False)
        if self._numpy["bit_generator"] == "MT19937":
            # numpy takes a list back 16 times faster than the array that it gave.
            self._numpy["state"]["key"] = self._numpy["state"]["key"].tolist()
        self._python = random.getstate()

    def restore(self) -> None:
        """Puts every generator back to that moment."""
        torch.set_rng_state(self._torch)
        if self._cuda:
            torch.cuda.set_rng_state_all(self._cuda)
        np.random.set_state(self._numpy)
        random.setstate(self._python)
