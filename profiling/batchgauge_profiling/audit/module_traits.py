"""What each module does, from its attributes if it is eager and from its graph if it is loaded."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.ao.nn import quantized
from torch.ao.nn.quantized.dynamic.modules import rnn as quantized_rnn

from batchgauge_profiling.graph import has_graph, read_graph
from batchgauge_profiling.graph.flops import Product, product_of
from batchgauge_profiling.graph.ops import Op
from batchgauge_profiling.weights import dtype_name


@dataclass
class Traits:
    """`in_place` is set by operators only: an eager module shows it in an attribute."""

    products: list[Product] = field(default_factory=list)
    in_place: bool = False


class Survey:
    """The traits of every module under `root`. `ops` is its graph, where that has been read."""

    def __init__(self, root: nn.Module, ops: Iterable[Op] | None = None) -> None:
        self._traits: dict[nn.Module, Traits] = defaultdict(Traits)
        if ops is None:
            self._visit(root, set())
        else:
            self._assign(root, ops)

    def __getitem__(self, module: nn.Module) -> Traits:
        return self._traits[module]

    def _visit(self, module: nn.Module, seen: set[nn.Module]) -> None:
        if module in seen:
            return
        seen.add(module)
        methods = _entry_points(module)
        for method in methods:
            self._assign(module, read_graph(module, method).graph().ops)
        if not has_graph(module):
            self._traits[module].products.extend(_eager_products(module))
        if "forward" not in methods:
            for child in module.children():
                self._visit(child, seen)

    def _assign(self, root: nn.Module, ops: Iterable[Op]) -> None:
        modules = dict(root.named_modules(remove_duplicate=False))
        for op in ops:
            path = op.place.module
            # An exported program keeps only the modules that hold weights.
            while path not in modules:
                path = path.rpartition(".")[0]
            traits = self._traits[modules[path]]
            traits.in_place |= op.in_place
            if (product := product_of(op)) and product.has_weight:
                traits.products.append(product)


def _entry_points(module: nn.Module) -> list[str]:
    if not isinstance(module, torch.jit.ScriptModule):
        return ["forward"] if has_graph(module) else []
    compiled: Any = module._c
    methods = [name for name in compiled._method_names() if not name.startswith("_")]
    return ["forward"] if "forward" in methods else methods


def _eager_products(module: Any) -> Iterator[Product]:
    if isinstance(module, nn.modules.conv._ConvNd | quantized.modules.conv._ConvNd):
        widths = module.in_channels, module.out_channels
        yield Product("convolution", _weight_dtype(module), *widths, module.groups)
    elif isinstance(module, nn.Linear | quantized.Linear):
        yield Product("matmul", _weight_dtype(module), module.in_features, module.out_features)
    elif isinstance(module, nn.Bilinear):
        for inputs in (module.in1_features, module.in2_features):
            yield Product("matmul", _weight_dtype(module), inputs, module.out_features)
    elif isinstance(module, nn.MultiheadAttention):
        for inputs in (module.embed_dim, module.kdim, module.vdim):
            yield Product("matmul", _weight_dtype(module.out_proj), inputs, module.embed_dim)
    elif isinstance(module, nn.RNNBase | nn.RNNCellBase):
        dtype = dtype_name(next(module.parameters()).dtype)
        yield Product("recurrent", dtype, module.input_size, module.hidden_size)
    elif isinstance(module, quantized_rnn.RNNBase | quantized_rnn.RNNCellBase):
        packed_as = vars(module).get("weight_dtype") or vars(module)["dtype"]
        yield Product("recurrent", dtype_name(packed_as), module.input_size, module.hidden_size)


def _weight_dtype(module: Any) -> str:
    """A quantized layer's `weight` is a method."""
    weight = module.weight
    return dtype_name((weight() if callable(weight) else weight).dtype)
