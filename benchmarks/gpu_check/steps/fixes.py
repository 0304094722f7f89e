"""Each fix for the device is built and measured, and half precision speeds up matrix products."""

from benchmarks.gpu_check.models import millisecond_model
from benchmarks.gpu_check.rig import QUICK, Rig

SECONDS = 90


def run(rig: Rig) -> None:
    model = millisecond_model(rig)
    needed = {"freeze", "torch-compile"}
    if rig.kind == "cuda":
        needed |= {"cuda-graph", "half-precision"}
    # The compilers come last, so the time limit skips those that don't fit.
    options = {"only": sorted(needed)} if rig.rehearsal else {"max_time_s": SECONDS}
    config = model.config | QUICK | {"fixes": options}
    fixes = {fix.name: fix for fix in rig.profile(model.path, config).fixes}
    rig.record(
        fixes=[fix.model_dump(exclude={"code"}, exclude_none=True) for fix in fixes.values()]
    )
    rig.expect(needed <= fixes.keys(), f"The job tried {', '.join(fixes)}")
    for name, fix in fixes.items():
        text = f"{name} is {fix.status}" + (f", {fix.speedup:.2f} times" if fix.speedup else "")
        excused = fix.status == "skipped" and name not in needed - {"torch-compile"}
        expect = rig.expect_of_card if name == "torch-compile" else rig.expect
        expect(fix.status == "measured" or excused, f"{text}. {fix.reason or ''}".strip())
    rig.expect_of_card(
        "half-precision" in fixes and (fixes["half-precision"].speedup or 0) > 1,
        "half-precision is faster",
    )
