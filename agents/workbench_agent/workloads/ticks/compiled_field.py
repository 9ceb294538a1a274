"""The field model's window, arranged for torch.compile. It computes what `eager_window` does, to rounding."""

import torch
from torch import Tensor, nn

from workbench_agent.worker.device import TorchDevice
from workbench_agent.workloads.ticks.field_model import DT, FieldModel

# The compiler shapes its loops by the first size that it sees, which must not depend on where a sweep starts.
_TYPICAL_STREAMS = 64


class CompiledWindow:
    """A CPU compiles once for every B, since g++ is slow. A GPU gets kernels of its own for each."""

    def __init__(self, device: TorchDevice) -> None:
        self._device = device
        self._tick = torch.compile(_tick, fullgraph=True, dynamic=False)
        self._fits_any_size = False

    def compile(self, d_model: int, streams: int) -> None:
        """Runs a tick forwards and backwards on a model that is then thrown away."""
        if self._device.is_cuda:
            torch.compiler.reset()  # or the ninth B would pass the limit on recompiling
        elif not self._fits_any_size:
            self._rehearse(d_model, _TYPICAL_STREAMS, any_size=True)
            self._fits_any_size = True
        self._rehearse(d_model, streams, any_size=False)
        self._device.synchronize()

    def __call__(self, model: FieldModel, field: Tensor, rows: Tensor, any_size: bool = False) -> tuple[Tensor, Tensor]:
        # With the streams innermost, a shift around either ring moves whole vectors rather than single values.
        # The first field asks for a gradient only so that one compiled tick serves the whole window.
        field = field.permute(1, 2, 0).clone(memory_format=torch.contiguous_format).requires_grad_()
        embedded = model.embedding(rows[:-1]).transpose(1, 2).clone(memory_format=torch.contiguous_format)
        coupling, phase, decay = model.coefficients()
        terms = [term.unsqueeze(2) for term in (model.gain, coupling, phase, 2 * coupling + decay)]
        losses = []
        for byte, next_byte in zip(embedded.unbind(), rows[1:].unbind(), strict=True):
            if any_size:
                for tensor in (field, byte, next_byte):
                    torch._dynamo.mark_dynamic(tensor, tensor.dim() - 1)
            field, loss = self._tick(model.readout, field, byte, next_byte, *terms)
            losses.append(loss)
        return field.permute(2, 0, 1), torch.stack(losses).mean()

    def _rehearse(self, d_model: int, streams: int, *, any_size: bool) -> None:
        on = self._device.torch
        field, rows = torch.zeros(streams, d_model, d_model), torch.zeros(3, streams, dtype=torch.int64)
        _, loss = self(FieldModel(d_model).to(on), field.to(on), rows.to(on), any_size)
        torch.autograd.backward(loss)


def _tick(
    readout: nn.Sequential,
    field: Tensor,
    embedded: Tensor,
    next_byte: Tensor,
    gain: Tensor,
    coupling: Tensor,
    phase: Tensor,
    damping: Tensor,
) -> tuple[Tensor, Tensor]:
    def linear(state: Tensor) -> Tensor:
        neighbours, turned = state.roll(1, 0) + state.roll(-1, 0), state.roll(1, 1) - state.roll(-1, 1)
        return coupling * neighbours + phase * turned - damping * state

    # The slope is linear in the field, so RK4's four stages are exactly this polynomial, which reads less memory.
    slope = linear(field) + gain * embedded
    field = field + DT * (slope + DT / 2 * linear(slope + DT / 3 * linear(slope + DT / 4 * linear(slope))))
    first, activation, last = readout
    assert isinstance(first, nn.Linear)
    hidden = torch.addmm(first.bias.unsqueeze(1), first.weight, field.flatten(0, 1))
    return field, nn.functional.cross_entropy(last(activation(hidden).T), next_byte)
