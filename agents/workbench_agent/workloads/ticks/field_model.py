"""The small recurrent model that the ticks sweep trains, and the bytes it learns."""

import itertools
import math

import torch
from torch import Tensor, nn

BYTE_VALUES = 256
HIDDEN = 128
DT = 0.5
_TEXT_BYTES = 8192


class FieldModel(nn.Module):
    """Each stream's field is `d_model` modes on a ring, with `d_model` values per mode."""

    def __init__(self, d_model: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(BYTE_VALUES, d_model)
        self.coupling = nn.Parameter(torch.zeros(d_model, 1))
        self.phase = nn.Parameter(torch.linspace(-1, 1, d_model).unsqueeze(1))
        self.gain = nn.Parameter(torch.randn(d_model, 1))
        self.decay = nn.Parameter(torch.zeros(d_model, 1))
        self.readout = nn.Sequential(nn.Linear(d_model**2, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, BYTE_VALUES))

    def coefficients(self) -> tuple[Tensor, Tensor, Tensor]:
        """Coupling, phase and decay: bounded, so that no learned value can take the step out of RK4's stable region."""
        return self.coupling.sigmoid() / 2, self.phase.tanh(), 2 * self.decay.sigmoid()

    def forward(self, field: Tensor, byte: Tensor, next_byte: Tensor) -> tuple[Tensor, Tensor]:
        """One tick: the field after an RK4 step, and the loss of its prediction."""
        drive: Tensor = self.gain * self.embedding(byte).unsqueeze(1)
        coupling, phase, decay = self.coefficients()

        def slope(state: Tensor) -> Tensor:
            neighbours = state.roll(1, 1) + state.roll(-1, 1) - 2 * state
            turned = state.roll(1, 2) - state.roll(-1, 2)  # antisymmetric, so it rotates a mode and keeps its size
            return coupling * neighbours + phase * turned + drive - decay * state

        k1 = slope(field)
        k2 = slope(field + DT / 2 * k1)
        k3 = slope(field + DT / 2 * k2)
        k4 = slope(field + DT * k3)
        field = field + DT / 6 * (k1 + 2 * (k2 + k3) + k4)
        return field, nn.functional.cross_entropy(self.readout(field.flatten(1)), next_byte)


def eager_window(model: FieldModel, field: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """A tick for each row of bytes but the last: the field after them, and their mean loss."""
    losses = []
    for byte, next_byte in itertools.pairwise(rows):
        field, loss = model(field, byte, next_byte)
        losses.append(loss)
    return field, torch.stack(losses).mean()


def byte_streams(streams: int, length: int, seed: int) -> Tensor:
    """`length` rows of one byte per stream. Nine times in ten a byte decides the next, so there is a rule to learn."""
    generator = torch.Generator().manual_seed(seed)
    successor = torch.randperm(BYTE_VALUES, generator=generator).tolist()
    text = [0]
    for draw in torch.rand(_TEXT_BYTES - 1, generator=generator).tolist():
        text.append(successor[text[-1]] if draw >= 0.1 else math.floor(draw * 10 * BYTE_VALUES))
    starts = torch.randint(_TEXT_BYTES, (streams,), generator=generator)
    return torch.tensor(text)[(torch.arange(length).unsqueeze(1) + starts) % _TEXT_BYTES]
