"""A second device on a machine that has none. It computes on the CPU, but keeps its tensors apart as a GPU does."""

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

CARD = torch.device("mps")  # any type but 'cpu' would do. Apple's also has no float64.
INDEXING = {"__getitem__", "__setitem__"}  # a GPU's tensor takes indices from the CPU
BOOKKEEPING = {"copy_", "_parse_to", "_has_compatible_shallow_copy_type", "backward", "device"}
RNN_KERNELS = {"gru"}  # which take a packed sequence's batch sizes on the CPU


def on_card(tensor):
    return getattr(tensor.untyped_storage(), "on_card", False)


def tensors_in(value):
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, Tensor)]


class Card(TorchFunctionMode):
    """Raises where a GPU would: on mixing its tensors with the CPU's, and on reading one as an array."""

    def __init__(self, has_float64=True):
        super().__init__()
        self.has_float64 = has_float64

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = dict(kwargs or {})
        name = function.__self__.__name__ if function.__name__ == "__get__" else function.__name__
        if function.__name__ == "__get__" and name in ("device", "is_cpu") and on_card(args[0]):
            return CARD if name == "device" else False
        if name in BOOKKEEPING or name == "__set__":
            return function(*args, **kwargs)
        if name == "numpy" and kwargs.get("force"):  # which copies to the CPU first
            return self.move(args[0], "cpu").numpy(force=True)
        if name in ("to", "cpu"):
            return self.move(args[0], *(["cpu"] if name == "cpu" else args[1:]), **kwargs)

        inputs = tensors_in([args, kwargs])
        to_card = any(map(on_card, inputs))
        if kwargs.get("device") is not None:
            to_card = torch.device(kwargs["device"]).type == CARD.type
            kwargs["device"] = "cpu"
            if name == "as_tensor":
                return self.move(function(*args, **kwargs), CARD if to_card else "cpu")
        elif to_card:
            self.check(name, args, inputs)
        result = function(*args, **kwargs)
        return self.mark(result) if to_card else result

    def check(self, name, args, inputs):
        if name in ("numpy", "__array__"):
            raise RuntimeError("A tensor on the card is read as an array.")
        if name in INDEXING:
            inputs = [args[0], *tensors_in(args[2:])]
        if name in RNN_KERNELS:
            inputs = [tensor for tensor in inputs if tensor.is_floating_point()]
        if any(tensor.dim() and not on_card(tensor) for tensor in inputs):
            raise RuntimeError(f"{name} mixes tensors of the card and of the CPU.")

    def move(self, tensor, *args, copy=False, **kwargs):
        device, dtype, *_ = torch._C._nn._parse_to(*args, **kwargs)
        if args and isinstance(args[0], Tensor):
            to_card = on_card(args[0])
        else:
            to_card = on_card(tensor) if device is None else device.type == CARD.type
        layout = kwargs.get("memory_format", torch.preserve_format)
        moved = tensor.to(dtype or tensor.dtype, copy=copy or to_card != on_card(tensor), memory_format=layout)
        return self.mark(moved) if to_card else moved

    def mark(self, result):
        for tensor in tensors_in(result):
            if tensor.dtype == torch.float64 and not self.has_float64:
                raise RuntimeError("The card has no float64.")
            tensor.untyped_storage().on_card = True
        return result
