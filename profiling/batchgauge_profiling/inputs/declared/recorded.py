"""The inputs that a package itself shows: a `.nav`'s sample, or an export's example."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from batchgauge.packages import read_member
from batchgauge.packages.contents import StoredSample
from batchgauge_profiling.inputs.binding import locate
from batchgauge_profiling.inputs.declared.signature import Signature
from batchgauge_profiling.inputs.files import stored_plans
from batchgauge_profiling.inputs.plan import Address, Stored, TensorPlan, leaves_of
from batchgauge_profiling.task import Task, UploadedPackage


def example_leaves(example: dict[str, Any], folder: Path) -> dict[Address, Any]:
    """An export's example, with its values where it kept them."""
    leaves = leaves_of(example)
    arrays = {}
    for index, (address, leaf) in enumerate(leaves.items()):
        if isinstance(leaf, torch.Tensor):
            plan = TensorPlan(".".join(address), tuple(leaf.shape), leaf.dtype)
            if not leaf.is_meta:
                tensor = leaf.detach().cpu()
                narrow = tensor.is_floating_point() and tensor.element_size() < 4
                arrays[f"a{index}"] = (tensor.float() if narrow else tensor).numpy()
                stored = Stored(folder / "example.npz", f"a{index}", "npz")
                plan = replace(plan, fill="stored", stored=stored)
            leaves[address] = plan
    if arrays:
        np.savez(folder / "example.npz", allow_pickle=False, **arrays)
    return leaves


def navigator_leaves(
    task: Task, upload: UploadedPackage, sample: StoredSample, signature: Signature
) -> dict[Address, Any]:
    """Navigator numbers its inputs by sorted key, so only its structure tells their places."""
    path = task.new_folder() / "sample.npz"
    path.write_bytes(read_member(upload.path, sample.member))
    plans = stored_plans(path, task.limits)
    if (axis := sample.batch_dim) is not None:
        plans = {
            name: replace(plan, shape=(*plan.shape[:axis], 1, *plan.shape[axis:]))
            for name, plan in plans.items()
        }
    if {parameter.name for parameter in signature.parameters} == set(plans):
        return {(name,): plan for name, plan in plans.items()}  # As its ONNX files call them.
    structure = sample.structure if sample.structure is not None else list(sample.names)
    positional = list(structure) if isinstance(structure, list | tuple) else [structure]
    names = {parameter.name for parameter in signature.parameters}
    last = positional[-1] if positional else None
    keywords = positional.pop() if isinstance(last, dict) and set(last) <= names else {}
    leaves = leaves_of({**dict(enumerate(positional)), **keywords})
    if len(positional) == 1 and isinstance(positional[0], dict) and len(names) > 1:
        leaves = leaves_of(positional[0])  # A trace may have renamed the parameters.
    addresses = locate(list(leaves), signature)
    return {
        address: plans.get(leaf, leaf) if isinstance(leaf, str) else leaf
        for address, leaf in zip(addresses, leaves.values(), strict=True)
    }
