"""Decide a job's samples from its config, its sample files and what the package shows."""

import itertools
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from batchgauge.config.schema import InputSpec
from batchgauge.packages.contents import open_axis
from batchgauge.report import Notice
from batchgauge_profiling.inputs.advice import inputs_required
from batchgauge_profiling.inputs.binding import bind, locate, mismatch, missing_parameters, slot_at
from batchgauge_profiling.inputs.declared.interface import FreeAxis, Interface
from batchgauge_profiling.inputs.declared.recorded import example_leaves, navigator_leaves
from batchgauge_profiling.inputs.declared.usage import Usage
from batchgauge_profiling.inputs.files import stored_plans
from batchgauge_profiling.inputs.free_axes import named_batch_axis, with_sizes
from batchgauge_profiling.inputs.plan import Address, Sample, TensorPlan
from batchgauge_profiling.inputs.values import choose_values, is_guess
from batchgauge_profiling.task import Task, UploadedPackage

Leaves = dict[Address, Any]


class SamplePlanner:
    def __init__(self, task: Task, upload: UploadedPackage, model: Interface) -> None:
        self.task, self.config = task, task.config
        self.signature = model.signature
        self.usages = model.usages
        self._axes = {address: dict(axes) for address, axes in model.axes.items()}
        self.notices: list[Notice] = []
        self.recorded = example_leaves(model.example, task.new_folder())
        """What the package shows, by address."""
        package = upload.package
        if package.sample is not None and self.config.method == "forward":
            self.recorded = navigator_leaves(task, upload, package.sample, self.signature)
            self._axes = {}
        self._aliases = {
            leaf.name: address
            for address, leaf in self.recorded.items()
            if isinstance(leaf, TensorPlan) and package.sample is not None
        }
        self._specs = self._located(self.config.inputs or ())
        if package.inputs and not task.samples:
            self._adopt(self._located(package.inputs))

    def plan(self) -> list[Sample]:
        samples = []
        for index, (base, sizes) in enumerate(self._bases()):
            leaves = self._with_free_sizes(self._overlay(base, sizes), sizes)
            if missing_parameters(leaves, self.signature):
                raise inputs_required(self.signature, self.usages, self.recorded, set(leaves))
            leaves = self._with_values(self._with_batch_axes(leaves), index)
            samples.append(bind(index, leaves, self.signature))
        return self._with_varying_axes(samples) if self.task.samples else samples

    def _locate(self, names: Sequence[str], *, ordered: bool = True) -> list[Address]:
        # An ONNX input may have dots in its own name.
        known = {p.name: (p.name,) for p in self.signature.parameters} | self._aliases
        addresses = [known.get(name) or tuple(name.split(".")) for name in names]
        located = locate(addresses, self.signature, ordered=ordered)
        if len(set(located)) < len(located):
            raise mismatch(f"Two of the inputs {', '.join(names)} bind to the same parameter.")
        return located

    def _located(self, specs: Sequence[InputSpec]) -> dict[Address, InputSpec]:
        names = [spec.name or str(index) for index, spec in enumerate(specs)]
        return dict(zip(self._locate(names), specs, strict=True))

    def _shapes_given(self) -> bool:
        return any(spec.shape is not None for spec in self._specs.values())

    def _adopt(self, declared: Mapping[Address, InputSpec]) -> None:
        """Take the package's word for each tensor, where the config does not say otherwise."""
        for address, spec in declared.items():
            own = self._specs.get(address, InputSpec())
            in_parts = any(other[:-1] == address for other in self._specs)
            is_tensor = slot_at(self.signature, address).kind in ("tensor", "any")
            if own.is_literal or in_parts or not is_tensor:
                continue
            self._specs[address] = InputSpec.model_construct(**spec.model_dump() | own.model_dump())
            if own.shape is None and not self._axes.get(address):
                self._axes[address] = {
                    index: FreeAxis(open_axis(spec, index), has_example=address in self.recorded)
                    for index, size in enumerate(spec.shape or ())
                    if size == -1
                }

    def _with_rows(self, plans: Leaves) -> Leaves:
        """Add the batch axis to a sample that was saved without it."""
        result = dict(plans)
        for address, plan in plans.items():
            known, axis = self.recorded.get(address), self._batch_axis(address)
            rank = self.usages.get(address, Usage()).rank
            rank = len(known.shape) if isinstance(known, TensorPlan) else rank
            if axis is not None and axis <= len(plan.shape) and rank == len(plan.shape) + 1:
                result[address] = replace(plan, shape=(*plan.shape[:axis], 1, *plan.shape[axis:]))
                self._note(
                    "batch_axis_added",
                    f"The model takes `{plan.name}` with {rank} axes and the sample has "
                    f"{rank - 1}, so it is taken for one row.",
                )
        return result

    def _batch_axis(self, address: Address) -> int | None:
        default = self.config.batch_dim
        if default is not None and self.usages.get(address, Usage()).is_state:
            default = 1
        elif default == 0:
            default = named_batch_axis(self._axes.get(address, {})) or 0
        return self._specs.get(address, InputSpec()).batch_axis(default)

    def _with_free_sizes(self, leaves: Leaves, dims: Mapping[str, int]) -> Leaves:
        def is_open(address: Address, index: int) -> bool:
            plan, spec = leaves.get(address), self._specs.get(address, InputSpec())
            if not isinstance(plan, TensorPlan) or self.task.samples or spec.is_literal:
                return False
            is_given = spec.shape is not None and spec.shape[index : index + 1] != [-1]
            return not is_given and index != self._batch_axis(address)

        open_axes = {
            address: own
            for address, axes in self._axes.items()
            if (own := {index: axis for index, axis in axes.items() if is_open(address, index)})
        }
        leaves, notices = with_sizes(leaves, self._axes, open_axes, dims)
        self.notices += [notice for notice in notices if notice not in self.notices]
        return leaves

    def _bases(self) -> Iterator[tuple[Leaves, dict[str, int]]]:
        """For each sample, the leaves that the config then amends, and the sizes of its dims."""
        literals = {a: v for a, v in self.recorded.items() if not isinstance(v, TensorPlan)}
        for path in self.task.samples:
            plans = stored_plans(path, self.task.limits)
            ordered = all(plan.stored and plan.stored.format == "npz" for plan in plans.values())
            addresses = self._locate(list(plans), ordered=ordered)
            yield literals | self._with_rows(dict(zip(addresses, plans.values(), strict=True))), {}
        if not self.task.samples:
            dims = self.config.dims or {}
            base = literals if self._shapes_given() and not self._axes else self.recorded
            for sizes in itertools.product(*dims.values()):
                yield base, dict(zip(dims, sizes, strict=True))

    def _overlay(self, base: Leaves, sizes: Mapping[str, int]) -> Leaves:
        whole = [address for address, spec in self._specs.items() if spec.is_literal]
        leaves = {a: v for a, v in base.items() if not any(a[: len(w)] == w for w in whole)}
        for address, spec in self._specs.items():
            if spec.is_literal:
                leaves[address] = self._literal(address, spec)
            else:
                leaves[address] = self._tensor(address, spec, leaves.get(address), sizes)
        order = [parameter.name for parameter in self.signature.parameters]
        return dict(sorted(leaves.items(), key=lambda item: order.index(item[0][0])))

    def _literal(self, address: Address, spec: InputSpec) -> Any:
        if spec.value is None or slot_at(self.signature, address).kind != "tensor":
            return spec.value
        try:
            tensor = torch.tensor(spec.value, dtype=spec.dtype and getattr(torch, spec.dtype))
        except (TypeError, ValueError, RuntimeError):
            name = ".".join(address)
            raise mismatch(f"`{name}` is a tensor, which {spec.value!r} cannot fill.") from None
        shape = tuple(tensor.shape)
        return TensorPlan(
            ".".join(address), shape, tensor.dtype, fill="constant", constant=spec.value
        )

    def _tensor(
        self, address: Address, spec: InputSpec, supplied: Any, sizes: Mapping[str, int]
    ) -> TensorPlan:
        known = supplied or self.recorded.get(address)
        known = known if isinstance(known, TensorPlan) else None
        if spec.dtype is not None:
            dtype = getattr(torch, spec.dtype)
        else:
            dtype = known.dtype if known else self._likely_dtype(address)
        if known and (spec.shape is None or (supplied and self.task.samples)):
            ranged = not self.task.samples and (spec.low is not None or spec.high is not None)
            plan = replace(known, dtype=dtype)
            return replace(plan, fill="normal", stored=None) if ranged else plan
        shape = [
            sizes.get(size, -1) if isinstance(size, str) else size for size in spec.shape or ()
        ]
        if known and len(known.shape) == len(shape):
            shape = [k if size < 0 else size for size, k in zip(shape, known.shape, strict=True)]
        free = self._axes.get(address, {})
        shape = [1 if size < 0 and axis in free else size for axis, size in enumerate(shape)]
        if spec.shape is None or -1 in shape:
            raise inputs_required(self.signature, self.usages, self.recorded, set())
        named = {axis: size for axis, size in enumerate(spec.shape) if isinstance(size, str)}
        return TensorPlan(spec.name or ".".join(address), tuple(shape), dtype, named_axes=named)

    def _likely_dtype(self, address: Address) -> torch.dtype:
        return self.usages.get(address, Usage()).dtype or torch.float32

    def _with_batch_axes(self, leaves: Leaves) -> Leaves:
        result = dict(leaves)
        rows = None
        for address, plan in leaves.items():
            spec = self._specs.get(address, InputSpec())
            axis = self._batch_axis(address)
            if not isinstance(plan, TensorPlan) or axis is None:
                continue
            chosen = "batch_dim" in spec.model_fields_set
            if axis >= len(plan.shape):
                if chosen:
                    raise mismatch(f"`{plan.name}` has no axis {axis} to be its `batch_dim`.")
                continue
            if spec.is_literal and not chosen:
                continue
            if plan.shape[axis] == 0:
                raise mismatch(f"`{plan.name}` has no rows to fill a batch with.")
            rows = rows or plan.shape[axis]
            if chosen or plan.shape[axis] == rows:
                result[address] = replace(plan, batch_axis=axis)
            else:
                self._note(
                    "unbatched_input",
                    f"`{plan.name}` keeps its shape at every batch size, since its axis {axis} is "
                    "not as long as the first input's. Give it a `batch_dim` to say otherwise.",
                )
        return result

    def _with_values(self, leaves: Leaves, sample_id: int) -> Leaves:
        plans = [plan for plan in leaves.values() if isinstance(plan, TensorPlan)]
        length = next((p.shape[int(not p.batch_axis)] for p in plans if len(p.shape) > 1), 1)
        result = dict(leaves)
        for address, plan in leaves.items():
            if isinstance(plan, TensorPlan) and plan.fill == "normal":
                name = ".".join(address)
                usage = self.usages.get(address, Usage())
                plan = choose_values(plan, name, self._specs.get(address), usage, length)
                seed = zlib.crc32(f"{self.config.seed}/{sample_id}/{name}".encode())
                result[address] = replace(plan, seed=seed)
                if is_guess(plan, name):
                    self._note(
                        "guessed_values",
                        f"`{plan.name}` is filled with ones, as the model shows no range for it. "
                        "If its values change the work, give `low` and `high`, or send `samples`.",
                    )
        return result

    def _with_varying_axes(self, samples: list[Sample]) -> list[Sample]:
        """Name the axes whose size differs between sample files, so that exports keep them free."""
        sizes: dict[tuple[Address, int], set[int]] = {}
        for sample in samples:
            for address, plan in sample.leaves.items():
                for axis, size in enumerate(plan.shape if isinstance(plan, TensorPlan) else ()):
                    sizes.setdefault((address, axis), set()).add(size)

        def named(address: Address, plan: Any) -> Any:
            if not isinstance(plan, TensorPlan):
                return plan
            varying = (axis for axis in range(len(plan.shape)) if len(sizes[address, axis]) > 1)
            return replace(plan, named_axes={a: f"{'_'.join(address)}_{a}" for a in varying})

        return [
            bind(sample.id, {a: named(a, v) for a, v in sample.leaves.items()}, self.signature)
            for sample in samples
        ]

    def _note(self, code: str, message: str) -> None:
        if (notice := Notice(code=code, message=message)) not in self.notices:
            self.notices.append(notice)
