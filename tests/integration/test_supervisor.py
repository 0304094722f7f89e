"""The supervisor and the sandbox, with the stand-in child. Every target is the test's own."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil
import pytest

from batchgauge.config.schema import Config
from batchgauge.job import JobError
from batchgauge.limits import MIB, Limits
from batchgauge.protocol import PointEvent, Upload
from batchgauge_worker.devices import WorkerDevice, device_lock, find_device
from batchgauge_worker.launcher.child_process import WorkerError
from batchgauge_worker.launcher.folders import own_folder, remove_tree
from batchgauge_worker.launcher.supervisor import STOPPED, ChildOptions, Supervisor
from batchgauge_worker.sandbox import PROTECTIONS
from harness.waiting import is_gone, until
from tests.support.sandbox import needs_sandbox

CPU = find_device("cpu")
STANDIN = ChildOptions(
    module="harness.children.standin",
    limits=Limits(max_points=50, max_log_bytes=100_000),
    max_memory_bytes=256 * MIB,
    max_disk_bytes=16 * MIB,
)


@dataclass
class Outcome:
    error: JobError | None = None
    events: list = field(default_factory=list)
    log: bytearray = field(default_factory=bytearray)

    @property
    def points(self):
        return [event.point for event in self.events if isinstance(event, PointEvent)]

    def pid(self, of):
        found = re.search(rf"{of} (\d+)\s".encode(), self.log)
        return found and int(found[1])


def run(supervisor, *, timeout_s=60, should_stop=lambda outcome: False, lock=None, **labels):
    package = supervisor.outputs.parents[2] / "model.pt"
    package.write_bytes(b"weights")
    outcome = Outcome()
    outcome.error = supervisor.run(
        Config(labels={key: str(value) for key, value in labels.items()}, timeout_s=timeout_s),
        Upload(path=package, sha256="0" * 64),
        on_event=outcome.events.append,
        on_log=outcome.log.extend,
        should_stop=lambda: should_stop(outcome),
        device_lock=lock,
    )
    return outcome


@pytest.fixture(scope="module")
def supervisor(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BATCHGAUGE_DATABASE_URL", "postgresql://user:hunter2@db/db")
        patch.setenv("OMP_NUM_THREADS", "3")
        with Supervisor(CPU, tmp_path_factory.mktemp("confined") / "work", STANDIN) as started:
            yield started


@pytest.fixture(scope="module")
def unconfined(tmp_path_factory):
    options = replace(STANDIN, sandbox="off")
    with Supervisor(CPU, tmp_path_factory.mktemp("open") / "work", options) as started:
        yield started


def test_a_job_gives_its_points_log_and_files(supervisor):
    outcome = run(supervisor, points=3)
    assert outcome.error is None
    assert [point.batch_size for point in outcome.points] == [1, 2, 3]
    assert b"read 7 bytes" in outcome.log
    assert json.loads((supervisor.outputs / "timings.json").read_text()) == {
        "pid": outcome.pid("child")
    }


@pytest.mark.parametrize(
    ("script", "code", "cause"),
    [
        ({"then": "spin", "timeout_s": 1}, "timeout", "limit of 1 s"),
        ({"then": "crash"}, "crashed", "Segmentation fault"),
        ({"then": "exit", "target": 3}, "crashed", "code 3"),
        ({"then": "exit", "target": 0}, "crashed", "before the job was done"),
        ({"then": "eat_memory"}, "memory_limit", "256 MiB"),
        ({"then": "write_many_files"}, "disk_limit", "16 MiB"),
        ({"then": "write_one_file"}, "disk_limit", "16 MiB"),
        ({"then": "flood_log"}, "log_limit", "100,000 bytes"),
        ({"points": 51}, "too_many_points", "50 points"),
        ({"then": "scribble", "target": "hello"}, "invalid_output", "Invalid JSON"),
        (
            {"then": "scribble", "target": '{"event": "stage", "stage": "x", "progress": NaN}'},
            "invalid_output",
            "progress",
        ),
    ],
)
def test_a_bad_model_fails_alone_with_the_cause(supervisor, script, code, cause):
    outcome = run(supervisor, **script)
    assert (outcome.error.code, cause in outcome.error.message) == (code, True), outcome.error
    assert 2 <= len(outcome.points) <= 50
    assert len(outcome.log) <= 100_000
    assert is_gone(outcome.points[0].request_count)
    assert run(supervisor).error is None


def test_a_job_stops_when_asked(supervisor):
    outcome = run(supervisor, then="spin", should_stop=lambda outcome: len(outcome.points) == 2)
    assert outcome.error is STOPPED
    assert is_gone(outcome.pid("child"))


def test_an_upload_stays_readable_when_its_file_is_replaced(supervisor, tmp_path):
    package = supervisor.outputs.parents[2] / "model.pt"

    def replace_it(outcome):
        if outcome.points and not (tmp_path / "go").exists():
            package.unlink()
            package.write_bytes(b"weights")
            (tmp_path / "go").touch()

    outcome = run(supervisor, then="wait_for", target=tmp_path / "go", should_stop=replace_it)
    assert outcome.error is None


def test_a_job_sees_nothing_of_the_one_before(supervisor):
    assert run(supervisor, then="write", target="tmp/note").error is None
    assert "FileNotFoundError" in run(supervisor, then="read", target="tmp/note").error.message


def test_the_environment_is_allow_listed(supervisor):
    log = run(supervisor, then="print_environment").log.decode()
    environment = json.loads(log.splitlines()[-1])
    assert "hunter2" not in log
    assert (environment["OMP_NUM_THREADS"], environment["CUDA_VISIBLE_DEVICES"]) == ("3", "")


def test_a_gpu_is_pinned_by_uuid(tmp_path):
    with Supervisor(
        WorkerDevice("cuda", "GPU-1234", "H100", None), tmp_path / "w", STANDIN
    ) as pinned:
        assert pinned.versions["visible"] == "GPU-1234"
        # What cuInit does, in a process that did not exist when the worker started.
        assert run(pinned, then="write", target="/proc/thread-self/comm").error is None
        exposed = os.access("/proc/sys/kernel/core_pattern", os.W_OK)
        assert not (exposed and "landlock:writes" in pinned.isolation)


@pytest.fixture
def targets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("t")
    (folder / "secret").write_text("another upload")
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as udp,
        socket.create_server(str(folder / "s"), family=socket.AF_UNIX),
        socket.create_server(f"\0{folder}", family=socket.AF_UNIX),
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagrams,
    ):
        udp.bind(("127.0.0.1", 0))
        datagrams.bind(str(folder / "d"))
        yield {
            "folder": folder,
            "tcp": tcp.getsockname()[1],
            "udp": udp.getsockname()[1],
            "pid": os.getpid(),
        }


@needs_sandbox
@pytest.mark.parametrize(
    ("act", "target"),
    [
        ("read", "{folder}/secret"),
        ("list", "{folder}"),
        ("read", "/proc/{pid}/environ"),
        ("read", "/proc/{pid}/root{folder}/secret"),
        ("read", str(Path(__file__).parents[2] / "pyproject.toml")),
        ("write", "{folder}/new"),
        ("write", "{folder}/secret"),
        ("truncate", "{folder}/secret"),
        ("remove", "{folder}/secret"),
        ("connect", "{tcp}"),
        ("connect", "{folder}/s"),
        ("connect", "\0{folder}"),
        ("send_datagram", "{udp}"),
        ("send_datagram", "{folder}/d"),
        ("signal", "{pid}"),
        ("read_limits", "{pid}"),
    ],
)
def test_the_sandbox_refuses_what_an_unconfined_child_can_do(
    supervisor, unconfined, targets, act, target
):
    assert supervisor.isolation == list(PROTECTIONS)
    target = target.format(**targets)
    assert run(supervisor, then=act, target=target).error.code == "refused"
    assert (targets["folder"] / "secret").read_text() == "another upload"
    assert run(unconfined, then=act, target=target).error is None
    assert unconfined.isolation == []


@needs_sandbox
def test_an_upload_is_read_only_and_keeps_its_mode(supervisor):
    package = supervisor.outputs.parents[2] / "model.pt"
    assert run(supervisor, then="write", target=package).error.code == "refused"
    run(supervisor, then="chmod", target=package)
    assert package.stat().st_mode & 0o600 == 0o600


@needs_sandbox
def test_a_hidden_folder_stays_shut_inside_a_readable_one(tmp_path):
    shared = tmp_path / "shared"
    (shared / "data").mkdir(parents=True)
    (shared / "data" / "database").touch()
    (shared / "library").touch()
    (shared / "link").symlink_to("data")
    options = replace(STANDIN, readable=[shared], hidden=[shared / "data"])
    with Supervisor(CPU, tmp_path / "work", options) as carved:
        assert run(carved, then="read", target=shared / "library").error is None
        assert run(carved, then="read", target=shared / "data/database").error.code == "refused"
        assert run(carved, then="read", target=shared / "link/database").error.code == "refused"


@needs_sandbox
@pytest.mark.parametrize(
    ("abi", "protections"),
    [(0, []), (1, ["landlock:reads"]), (5, ["landlock:reads", "landlock:writes"])],
)
def test_an_older_kernel_claims_only_what_it_enforces(tmp_path, targets, abi, protections):
    with Supervisor(CPU, tmp_path / "work", replace(STANDIN, max_landlock_abi=abi)) as older:
        assert older.isolation == [*protections, "seccomp:network", "seccomp:processes"]
        refusal = run(older, then="read", target=targets["folder"] / "secret").error
        assert (refusal is not None) == (abi > 0)
        assert run(older, then="connect", target=targets["folder"] / "s").error.code == "refused"


@needs_sandbox
@pytest.mark.parametrize("abi", [1, 2])
def test_a_child_moves_files_within_its_folder_and_no_further(tmp_path, targets, abi):
    secret, library = targets["folder"] / "secret", tmp_path / "library"
    library.write_text("readable")
    options = replace(STANDIN, max_landlock_abi=abi, readable=[library])
    with Supervisor(CPU, tmp_path / "work", options) as older:
        moved = run(older, then="move_between_folders")
        assert moved.error is None
        found, left_behind = json.loads(moved.log.splitlines()[-1])
        assert left_behind == []
        assert found == {
            "scratch/file": "tmp/new/file",
            "scratch/link": "tmp/new/file",
            "scratch/tree/leaf": "tmp/new/tree/leaf",
        }
        for path in (secret, library):
            before = path.read_bytes()
            for act in ("move_in", "move_out"):
                assert run(older, then=act, target=path).error.code == "refused"
            assert path.read_bytes() == before


def test_a_required_sandbox_names_what_is_missing(tmp_path):
    options = replace(STANDIN, sandbox="required", max_landlock_abi=5)
    with pytest.raises(WorkerError, match=r"landlock:signals needs Linux 6\.12"):
        Supervisor(CPU, tmp_path, options).start()


def test_a_child_module_that_cannot_load_stops_the_start(tmp_path, capfd):
    with pytest.raises(WorkerError, match="process that starts jobs ended"):
        Supervisor(CPU, tmp_path, replace(STANDIN, module="no_such_child")).start()
    assert "no_such_child" in capfd.readouterr().err


@needs_sandbox
def test_nothing_outlives_its_job(supervisor):
    outcome = run(supervisor, then="leave_a_daemon")
    assert outcome.error is None
    assert not psutil.pid_exists(outcome.pid("daemon"))


def test_the_child_holds_the_device_and_the_fork_server_does_not(supervisor, tmp_path):
    def child_has_it(outcome):
        pid = outcome.pid("child")
        return pid and any(".lock" in file.path for file in psutil.Process(pid).open_files())

    with device_lock(CPU, tmp_path) as lock:
        assert run(supervisor, then="spin", lock=lock, should_stop=child_has_it).error is STOPPED
    with device_lock(CPU, tmp_path) as lock:
        assert lock is not None


def test_a_dead_fork_server_is_the_workers_fault_and_is_replaced(tmp_path):
    children = []

    def kill_fork_server(outcome):
        if not children and (pid := outcome.pid("child")):
            children.append(pid)
            psutil.Process(pid).parent().kill()

    with Supervisor(CPU, tmp_path / "work", STANDIN) as supervisor:
        with pytest.raises(WorkerError):
            run(supervisor, then="spin", should_stop=kill_fork_server)
        until(lambda: is_gone(children[0]), "the child to end")
        assert run(supervisor).error is None


ALONE = """
import sys
from pathlib import Path
from batchgauge.config.schema import Config
from batchgauge.protocol import Upload
from batchgauge_worker.devices import find_device
from batchgauge_worker.launcher.supervisor import ChildOptions, Supervisor

assert not {"celery", "sqlalchemy", "httpx", "torch", "pydantic_settings"} & set(sys.modules)
options = ChildOptions(module="harness.children.standin")
with Supervisor(find_device("cpu"), Path(sys.argv[1]), options) as supervisor:
    config = Config(labels={"then": "leave_a_daemon", "target": "and spin"})
    package = Upload(path=Path(sys.argv[2]), sha256="")
    supervisor.run(config, package, on_event=bool, on_log=sys.stdout.buffer.write)
"""


@needs_sandbox
def test_a_job_dies_with_its_worker_even_when_the_fork_server_cannot_act(tmp_path):
    command = [sys.executable, "-uc", ALONE, tmp_path, __file__]
    with subprocess.Popen(command, stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]) as worker:
        child, daemon = (int(worker.stdout.readline().split()[1]) for _ in range(2))
        fork_server = psutil.Process(child).parent()
        fork_server.send_signal(signal.SIGSTOP)
        worker.kill()
        try:
            until(lambda: is_gone(child) and is_gone(daemon), "the job's processes to end")
        finally:
            fork_server.kill()


def test_a_folder_nested_too_deep_for_python_is_removed(tmp_path):
    subprocess.run(["mkdir", "-p", "job/" + "d/" * 1500], cwd=tmp_path, check=True)
    remove_tree(tmp_path / "job")
    assert not (tmp_path / "job").exists()


def test_a_starting_worker_clears_the_folders_of_dead_ones_only(tmp_path):
    (tmp_path / "worker-dead" / "job").mkdir(parents=True)
    with own_folder(tmp_path) as first, own_folder(tmp_path) as second:
        assert set(tmp_path.iterdir()) == {first, second}
    assert not list(tmp_path.iterdir())
