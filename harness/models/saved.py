"""One network in each kind of file, saved and loaded again as an upload is."""

import io
import warnings
import zipfile

import torch
from torch import nn

from batchgauge_profiling.audit.run import AuditResult, ModelCall, run_audit

FORMATS = ("scripted", "traced", "frozen", "exported")


def rewritten(path, edits):
    """Replace bytes in an archive's code and descriptions, and in the archives inside it."""

    def edit(archive):
        result = io.BytesIO()
        with zipfile.ZipFile(io.BytesIO(archive)) as old, zipfile.ZipFile(result, "w") as new:
            for name in old.namelist():
                data = old.read(name)
                if data.startswith(b"PK\x03\x04"):
                    data = edit(data)
                elif name.endswith((".json", ".pkl", ".py")):
                    for before, after in edits.items():
                        data = data.replace(before, after)
                new.writestr(name, data)
        return result.getvalue()

    path.write_bytes(edit(path.read_bytes()))
    return path


def saved_as(kind: str, module: nn.Module, *example, **export_options) -> nn.Module:
    file = io.BytesIO()
    # The networks do on purpose what torch warns of.
    with warnings.catch_warnings(action="ignore"):
        if kind == "exported":
            torch.export.save(torch.export.export(module, example, **export_options), file)
            file.seek(0)
            return torch.export.load(file).module()
        if kind == "traced":
            compiled = torch.jit.trace(module, example, check_trace=False)
        else:
            compiled = torch.jit.script(module)
        torch.jit.save(torch.jit.freeze(compiled) if kind == "frozen" else compiled, file)
        file.seek(0)
        return torch.jit.load(file)


def analysed(kind: str, module: nn.Module, *example, **options) -> AuditResult:
    """The analysis of a saved copy, which must give no warning."""
    options.setdefault("batch_size", len(example[0]))
    analysis = run_audit(ModelCall(saved_as(kind, module, *example), args=example, **options))
    assert analysis.warnings == []
    return analysis


def counts(analysis: AuditResult) -> dict[str, int]:
    """How often each rule fired, but for the two that depend on the machine."""
    found = {finding.rule: finding.count for finding in analysis.audit.findings}
    return {rule: n for rule, n in found.items() if rule not in ("half-precision", "apex")}
