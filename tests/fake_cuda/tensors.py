"""Tensors that claim to be on a GPU and hold no data.

FakeTensorMode checks shapes, types and devices. On top of it:

- Host tensors are real, apart from large uninitialised ones, which are a model's weights on their way to the device.
- A small device tensor that was made from known values keeps them, so that ranks can exchange their timings.
- Any other value reads as 0, and `all` and `equal` as true.
- A collective checks that its tensors are on the device, as NCCL does, and acts as if every rank sent the same.
"""

import functools

import torch
from torch._C._distributed_c10d import FakeWork
from torch._subclasses.fake_tensor import FakeTensor, FakeTensorMode, in_kernel_invocation_manager

aten = torch.ops.aten
_DEVICE = torch.ops.prim.device.default
_LARGE_ELEMENTS = 2**14
_SMALL_FACTORIES = (aten.full.default, aten.zeros.default, aten.ones.default)
_ALL_TRUE = (aten.all.default, aten._is_all_true.default)
_LAYOUTS = {}


class FakeGpuMode(FakeTensorMode):
    avoid_device_init = True

    def __init__(self):
        super().__init__(allow_non_fake_inputs=True, allow_fallback_kernels=False)
        self.device_operations = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if func is _DEVICE:
            return torch.device("meta") if self.in_kernel_invocation else args[0].fake_device
        if func.namespace == "c10d":
            return _collective(func, args)
        if func in (aten._pin_memory.default, aten.record_stream.default):
            return args[0] if func is aten._pin_memory.default else None
        if kwargs.get("pin_memory"):
            kwargs = kwargs | {"pin_memory": False}
        target = kwargs.get("device")
        types = tuple(kind for kind in types if kind not in (torch.Tensor, torch.nn.Parameter))
        if target is not None and target.type in ("cuda", "lazy") and target.index is None:
            kwargs = kwargs | {"device": torch.device(target.type, torch.cuda.current_device())}
        if not types and (target is None or target.type in ("cpu", "meta")) and not _is_weight(func, args, kwargs):
            return func(*args, **kwargs)
        if any(kind is not FakeTensor for kind in types):
            return NotImplemented  # a DTensor unwraps itself first
        self.device_operations += 1
        if func is aten._local_scalar_dense.default:
            return _value(args[0]).item()
        if func in (aten.equal.default, aten.allclose.default):
            _require_one_device(func, args[:2])
            return True
        if func is aten._to_copy.default and target is not None and target.type == "cpu":
            return func(_value(args[0]), **kwargs).clone()
        if func is aten.copy_.default and not isinstance(args[0], FakeTensor):
            return args[0]
        result = self._dispatch_remembering(func, types, args, kwargs)
        if isinstance(result, FakeTensor) and result.numel() < _LARGE_ELEMENTS:
            _carry_values(func, args, kwargs, result)
        return result

    def _dispatch_remembering(self, func, types, args, kwargs):
        """An operation that passed on such arguments before is not checked again, which is several times faster."""
        kind = _kind_of(func)
        key = kind and (func, _describe(args), _describe(list(kwargs.items())))
        if key in _LAYOUTS:
            layouts = _LAYOUTS[key]
            if kind == "in place":
                return args[0] if func._schema.returns else None
            with in_kernel_invocation_manager(self), torch._C._DisableTorchDispatch():
                results = [
                    layout and self._tensor_like(layout, args[0] if kind == "view" else None) for layout in layouts
                ]
            return tuple(results) if len(func._schema.returns) > 1 else results[0]
        result = super().__torch_dispatch__(func, types, args, kwargs)
        results = result if isinstance(result, tuple) else (result,)
        if kind == "in place" or (kind and all(each is None or _is_dense(each) for each in results)):
            _LAYOUTS[key] = [None if each is None else _describe(each) for each in results]
        return result

    def _tensor_like(self, layout, base):
        shape, stride, offset, dtype, device = layout
        if isinstance(device, str):
            device = torch.device(device, torch.cuda.current_device())
        if base is None:
            return FakeTensor(self, torch.empty_strided(shape, stride, dtype=dtype, device="meta"), device)
        return FakeTensor(self, base.as_strided(shape, stride, offset), device)


@functools.cache
def _kind_of(func):
    """None for an operation whose effect its results' layouts do not describe."""
    schema = func._schema
    is_composite = func.namespace != "aten" or func.has_kernel_for_dispatch_key("CompositeImplicitAutograd")
    if is_composite or torch.Tag.inplace_view in func.tags or func in (aten.view.dtype, aten._unsafe_view.default):
        return None
    if schema.is_mutable:
        writes_first = schema.arguments[0].alias_info is not None and len(schema.returns) < 2
        return "in place" if writes_first else None
    if any(str(result.type) != "Tensor" for result in schema.returns):
        return None
    return "view" if func.is_view else "new"


def _is_dense(value):
    return isinstance(value, FakeTensor) and value.layout == torch.strided and not value.is_complex()


def _describe(value):
    if isinstance(value, torch.Tensor):
        if value.layout != torch.strided:
            return object()
        device = value.fake_device if isinstance(value, FakeTensor) else value.device
        return value.shape, value.stride(), value.storage_offset(), value.dtype, _describe(device)
    if isinstance(value, torch.device):
        return value.type if value.index == torch.cuda.current_device() else value
    if isinstance(value, list | tuple):
        return tuple(map(_describe, value))
    return type(value), value


def _is_weight(func, args, kwargs):
    is_host_allocation = func is aten.empty.memory_format and kwargs.get("device") != torch.device("meta")
    is_float = (kwargs.get("dtype") or torch.float32).is_floating_point
    return is_host_allocation and is_float and len(args[0]) > 1 and torch.Size(args[0]).numel() >= _LARGE_ELEMENTS


def _known(tensor):
    return getattr(tensor, "known_values", None) if isinstance(tensor, FakeTensor) else tensor


def _value(tensor):
    known = _known(tensor)
    return torch.zeros(tensor.shape, dtype=tensor.dtype, device="cpu") if known is None else known


def _carry_values(func, args, kwargs, result):
    if func in _ALL_TRUE:
        result.known_values = torch.ones((), dtype=torch.bool, device="cpu")
        return
    tensors = _tensors([*args, *kwargs.values()])
    if (tensors or func in _SMALL_FACTORIES) and all(_known(tensor) is not None for tensor in tensors):
        on_host = {name: _on_host(value) for name, value in kwargs.items()}
        try:
            result.known_values = func(*map(_on_host, args), **on_host)
        except (NotImplementedError, RuntimeError):  # the operation has no CPU kernel for this type
            result.known_values = None


def _on_host(value):
    if isinstance(value, list | tuple):
        return [_on_host(each) for each in value]
    if isinstance(value, torch.device):
        return torch.device("cpu")
    return _known(value)


def _tensors(values):
    found = []
    for value in values:
        if isinstance(value, list | tuple):
            found += _tensors(value)
        elif isinstance(value, torch.Tensor):
            found.append(value)
    return found


def _require_one_device(func, args):
    devices = {tensor.device for tensor in _tensors(args)}
    if len(devices) > 1 or torch.device("cpu") in devices:
        raise RuntimeError(f"{func} needs all its tensors on the rank's GPU, and they are on {devices}")


def _collective(func, args):
    if func is not torch.ops.c10d.barrier.default:
        _require_one_device(func, args)
    if func is torch.ops.c10d.allgather_.default:
        ([*rows],), (own,) = args[:2]
        for row in rows:
            row.known_values = _known(own)
    work = FakeWork().boxed()
    return (args[0], work) if len(func._schema.returns) == 2 else work
