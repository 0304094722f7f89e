"""The code that applies a recipe, and the script that runs its file."""

from typing import Any

from torch.utils import _pytree as pytree

from batchgauge_profiling.fixes.base import FileFix, Recipe
from batchgauge_profiling.formats import FORMATS
from batchgauge_profiling.inputs.plan import Sample, TensorPlan
from batchgauge_profiling.runtimes import runtime_of
from batchgauge_profiling.runtimes.base import Variant


def recipe_code(recipe: Recipe, sample: Sample, uploaded_as: str | None) -> str | None:
    """Lines that take `model` and the tuple `inputs` to `outputs`. None if a fix has no such lines.

    `uploaded_as` is the upload's file name, where it has no torch model to start from.
    """
    runtime = runtime_of(recipe.runner)
    edits = [fix.code() for fix in recipe.fixes if not isinstance(fix, FileFix)]
    rewrites = [fix.code() for fix in recipe.fixes if isinstance(fix, FileFix)]
    if None in (*edits, *rewrites):
        return None
    building = f"path = {uploaded_as!r}" if uploaded_as else runtime.build_code(recipe, sample)
    opening = building and runtime.open_code(recipe)
    return _joined("import torch", *edits, building, *rewrites, opening, _call(recipe))


def script(variant: Variant, file_name: str, sample: Sample, batch_size: int | None) -> str:
    """A program that needs no batchgauge: it loads the download beside it, and calls it once."""
    recipe, file = variant.recipe, variant.file
    runtime = runtime_of(recipe.runner)
    path = (
        "# A browser puts the job's name before both this script's name and the model's.\n"
        "job = Path(__file__).name.rpartition('run-')[0]\n"
        f"path = str(Path(__file__).with_name(job + {file_name!r}))"
    )
    if file_name.endswith(".zip"):
        path += (
            "\nshutil.unpack_archive(path, folder := path.removesuffix('.zip') + '.d')"
            f"\npath = str(Path(folder, 'model{FORMATS[file.format].suffix}'))"
        )
    tensors = "".join(f"    {_example(plan, batch_size, recipe)},\n" for plan in sample.tensors)
    settings = (fix.code() for fix in recipe.fixes if fix.sets)
    return _joined(
        '"""Loads the optimised model and calls it. Put your own data in `inputs`."""',
        "import shutil\n" * file_name.endswith(".zip") + "from pathlib import Path\n\nimport torch",
        f"device = {recipe.runner.device!r}\n{path}",
        f"inputs = (\n{tensors})",
        *settings,
        runtime.open_code(recipe),
        None if file.flat else _adapter(sample, "forward" if runtime.builds else file.method),
        _call(recipe),
        "print(outputs)\n",
    )


def _call(recipe: Recipe) -> str:
    code = runtime_of(recipe.runner).code(recipe)
    if recipe.autocast:
        indented = "".join(f"    {line}" for line in code.splitlines(keepends=True))
        return f"with torch.autocast({recipe.runner.device!r}, cache_enabled=False):\n{indented}"
    return code


def _example(plan: TensorPlan, batch_size: int | None, recipe: Recipe) -> str:
    is_float = plan.dtype.is_floating_point
    dtype = (recipe.torch_dtype if is_float else None) or plan.dtype
    fill, shape = "rand" if is_float else "ones", list(plan.shape_at(batch_size))
    return f"torch.{fill}({shape}, dtype={dtype}, device=device)"


class _Source(str):
    """Shows as the code that it holds."""

    __repr__ = str.__str__


def _adapter(sample: Sample, method: str) -> str | None:
    """Lets a method that takes more than tensors in a row be called as `model(*inputs)`."""
    is_plain = not sample.kwargs and all(isinstance(arg, TensorPlan) for arg in sample.args)
    if is_plain and method == "forward":
        return None
    places = (_Source(f"x[{index}]") for index in range(len(sample.tensors)))
    template: Any = pytree.tree_map_only(
        TensorPlan, lambda _: next(places), (sample.args, sample.kwargs)
    )
    entry = "model" if method == "forward" else f"getattr(model, {method!r})"
    return f"entry = {entry}\nmodel = lambda *x: entry(*{template[0]!r}, **{template[1]!r})"


def _joined(*parts: str | None) -> str:
    return "\n\n".join(filter(None, parts))
