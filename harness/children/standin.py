"""A child without torch, for tests of the queue and the sandbox. A job's labels are its script.

points: how many to measure (2)     seconds: how long each takes (0)
then:   one of `ACTS`, done after the points, with the label `target` as its argument
fix:    if set, a fix and its files are named before that. Its script is a link to this path, if any

Where $STANDIN_JOURNAL names a file, each child appends to it, so that tests can tell
from outside the service which children ran, where and when.
"""

import ctypes
import json
import os
import resource
import signal
import socket
import sys
import time
from collections.abc import Callable
from pathlib import Path

from batchgauge.comparison import Fix
from batchgauge.job import JobError
from batchgauge.protocol import Emit, EndEvent, FactsEvent, PointEvent, Request, StageEvent
from batchgauge.report import Environment, Facts, File, ModelFacts, Point, RunnerOutcome

_journal: int | None = None


def preload() -> None:
    global _journal
    if path := os.environ.get("STANDIN_JOURNAL"):
        _journal = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)


def prove(device_kind: str) -> dict[str, str]:
    return {"standin": "1", "visible": os.environ["CUDA_VISIBLE_DEVICES"]}


def run(request: Request, emit: Emit) -> None:
    labels = request.config.labels
    _note(request)
    print(f"child {os.getpid()} read {len(request.package.path.read_bytes())} bytes")
    runner = (request.config.runners or ["TorchScriptCPU"])[0]
    facts = Facts(
        model=ModelFacts(sha256=request.package.sha256, kind="torchscript"),
        samples={0: {"x": [1, 32]}},
        runners=[RunnerOutcome(model="torchscript", runner=runner, status="OK")],
        environment=Environment(device_id=request.device_id),
    )
    emit(FactsEvent(facts=facts))
    count = int(labels.get("points", 2))
    for index in range(count):
        emit(StageEvent(stage="measuring", progress=index / count))
        _work(request, float(labels.get("seconds", 0)))
        emit(PointEvent(point=_point(runner, index + 1)))
    if "fix" in labels:
        _offer_fix(request.outputs, facts, labels["fix"])
        emit(FactsEvent(facts=facts))
    try:
        if act := labels.get("then"):
            ACTS[act](labels.get("target", ""))
        request.package.path.read_bytes()  # A gate opens its models again and again.
    except OSError as error:
        emit(EndEvent(error=JobError(code="refused", message=repr(error))))
        return
    if not (request.outputs / "timings.json").is_symlink():
        (request.outputs / "timings.json").write_text(json.dumps({"pid": os.getpid()}))
    facts.files.append(File(name="timings.json", kind="timings"))
    emit(FactsEvent(facts=facts))
    emit(EndEvent())


def _offer_fix(outputs: Path, facts: Facts, link: str) -> None:
    names = ["growing.txt", "fixed.py", "fixed.pt"]
    for name in names:
        (outputs / name).write_text(name)
    if Path(link).is_absolute():
        (outputs / "fixed.py").unlink()
        (outputs / "fixed.py").symlink_to(link)
    facts.files += [File(name=name, kind="model") for name in names]
    facts.fixes = [Fix(name="f", title="F", status="measured", file="fixed.pt", script="fixed.py")]


def _point(runner: str, batch_size: int) -> Point:
    latencies = dict.fromkeys(("avg", "std", "p50", "p90", "p95", "p99"), 1.0)
    return Point(
        model="torchscript",
        runner=runner,
        sample=0,
        batch_size=batch_size,
        status="ok",
        throughput=1000.0 * batch_size,
        request_count=os.getpid(),  # Tells one attempt's rows from another's.
        **{f"{name}_latency": value for name, value in latencies.items()},
    )


def _work(request: Request, seconds: float) -> None:
    until = time.monotonic() + seconds
    while (left := until - time.monotonic()) > 0:
        time.sleep(min(left, 0.02))
        _note(request)


def _note(request: Request) -> None:
    if _journal is not None:
        entry = [os.environ.get("STANDIN_DEVICE"), request.config.name, os.getpid()]
        os.write(_journal, json.dumps(entry).encode() + b"\n")


def _forever(step: Callable[[int], object]) -> None:
    for turn in range(sys.maxsize):
        step(turn)


def _wait_for(path: str) -> None:
    while not Path(path).exists():
        time.sleep(0.02)


def _eat_memory(_: str) -> None:
    held = [b"x" * (16 << 20) for _ in range(40)]
    time.sleep(60 + len(held))


def _write_many_files(_: str) -> None:
    for number in range(64):
        Path(f"{number}.bin").write_bytes(bytes(1 << 20))
    time.sleep(60)


def _leave_a_daemon(then_spin: str) -> None:
    if (pid := os.fork()) == 0:
        os.setsid()
        time.sleep(120)
        os._exit(0)
    print(f"daemon {pid}")
    if then_spin:
        time.sleep(120)


def _connect(target: str) -> None:
    with socket.socket(socket.AF_INET if target.isdigit() else socket.AF_UNIX) as client:
        client.connect(("127.0.0.1", int(target)) if target.isdigit() else target)


def _send_datagram(target: str) -> None:
    family = socket.AF_INET if target.isdigit() else socket.AF_UNIX
    with socket.socket(family, socket.SOCK_DGRAM) as client:
        client.sendto(b"hello", ("127.0.0.1", int(target)) if target.isdigit() else target)


def _scribble(text: str) -> None:
    for descriptor in range(3, 16):
        if Path(f"/proc/self/fd/{descriptor}").is_fifo():
            try:
                os.write(descriptor, text.encode() + b"\n")
            except OSError:
                continue


def _move_between_folders(_: str) -> None:
    """As caches do, which write in a private folder and then rename."""
    Path("tmp/new/tree").mkdir(parents=True)
    for name in ("tmp/new/file", "tmp/new/tree/leaf", "scratch/file"):
        Path(name).write_text(name)
    Path("tmp/new/link").symlink_to("file")
    Path("tmp/new/file").replace("scratch/file")
    Path("tmp/new/tree").rename("scratch/tree")
    os.rename(b"link", b"scratch/link", src_dir_fd=os.open("tmp/new", os.O_RDONLY))
    assert Path("scratch/link").is_symlink()
    found = {str(p): p.read_text() for p in sorted(Path("scratch").rglob("*")) if p.is_file()}
    print(json.dumps([found, list(map(str, Path("tmp/new").iterdir()))]))


ACTS: dict[str, Callable[[str], object]] = {
    "spin": lambda _: _forever(lambda turn: time.sleep(0.01)),
    "wait_for": _wait_for,
    "crash": lambda _: ctypes.string_at(0),
    "exit": lambda code: sys.exit(int(code)),
    "eat_memory": _eat_memory,
    "write_many_files": _write_many_files,
    "write_one_file": lambda _: Path("big.bin").write_bytes(bytes(64 << 20)),
    "flood_log": lambda _: _forever(lambda turn: print("shape is [1, 32]" * 10)),
    "print_bytes": lambda _: os.write(1, b"nul \0 and \xff\xfe\n"),
    "scribble": _scribble,
    "leave_a_daemon": _leave_a_daemon,
    "link_output": lambda target: Path("outputs/timings.json").symlink_to(target),
    "print_environment": lambda _: print(json.dumps(dict(os.environ))),
    "read": lambda path: print(Path(path).read_bytes()),
    "list": lambda path: print(list(Path(path).iterdir())),
    "write": lambda path: Path(path).write_text("written"),
    "truncate": lambda path: os.truncate(path, 0),
    "remove": lambda path: Path(path).unlink(),
    "move_between_folders": _move_between_folders,
    "move_in": lambda path: Path(path).replace("scratch/taken"),
    "move_out": lambda path: Path("request.json").replace(path),
    "chmod": lambda path: Path(path).chmod(0),
    "connect": _connect,
    "send_datagram": _send_datagram,
    "signal": lambda pid: os.kill(int(pid), signal.SIGCONT),
    "read_limits": lambda pid: resource.prlimit(int(pid), resource.RLIMIT_CPU),
}
