"""Stores a job's files: those of its fixes as soon as they are named, and the rest at its end."""

import logging
import os
import stat
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from batchgauge.protocol import Emit, Event, FactsEvent
from batchgauge.report import Facts, File, Notice
from batchgauge_store.queue.attempts import Attempt
from batchgauge_worker.attempt.transfers import Artifacts, Check
from batchgauge_worker.launcher.child_process import WorkerError
from batchgauge_worker.launcher.supervisor import Supervisor
from batchgauge_worker.shutdown import Shutdown

log = logging.getLogger(__name__)

_MAX_FILES = 100
_FILE_KEYS = ("file", "script")
"""The fields of a fix that name a file."""
_NOT_WRITTEN = "The job did not write it."


class _NotStored(Exception):
    """Why one of the job's files cannot be stored."""


@dataclass
class OutputFiles:
    attempt: Attempt
    supervisor: Supervisor
    artifacts: Artifacts
    shutdown: Shutdown
    check: Check
    _stored: dict[str, File] = field(default_factory=dict, init=False)

    def listed_in(self, facts: Facts) -> Facts:
        """The facts, naming only files that can be downloaded. Any thread may call it."""
        stored = self._stored.copy()
        files = [stored[name] for name in _offered(facts) if name in stored]
        fixes = [
            fix.model_copy(
                update={key: None for key in _FILE_KEYS if getattr(fix, key) not in stored}
            )
            for fix in facts.fixes
        ]
        return facts.model_copy(update={"files": files, "fixes": fixes})

    @contextmanager
    def storing_early(self, on_stored: Callable[[], None]) -> Iterator[Emit]:
        """Gives a listener for the child's events, which never blocks.

        A fix's files don't change once they are named, so a cancelled job can keep them.
        """
        begun: set[str] = set()
        pool = ThreadPoolExecutor(1, "output-files")

        def store(file: File) -> None:
            try:
                with self._pinned(file.name) as path:
                    self._store(file, path)
                on_stored()
            except Exception as error:  # `store_rest` meets it again, and reports it.
                log.info("%s was not stored while its job ran: %r", file.name, error)

        def on_event(event: Event) -> None:
            if isinstance(event, FactsEvent):
                named = {getattr(fix, key) for fix in event.facts.fixes for key in _FILE_KEYS}
                for name, file in _offered(event.facts).items():
                    if name in named and name not in begun and len(begun) < _MAX_FILES:
                        begun.add(name)
                        pool.submit(store, file)

        try:
            yield on_event
        finally:
            pool.shutdown(cancel_futures=True)

    def store_rest(self, facts: Facts) -> list[Notice]:
        """Once the child has ended. A file that can't be stored is a warning, and no failure."""
        warnings = []
        for name, file in _offered(facts).items():
            path = self.supervisor.outputs / name
            try:
                if name in self._stored:
                    continue
                # The worker can read what the child cannot, so it follows no link of the child's.
                if not path.is_file() or path.resolve() != path:
                    raise _NotStored(_NOT_WRITTEN)
                self._store(file, path)
            except _NotStored as reason:
                message = f"{name} was not kept. {reason}"
                warnings.append(Notice(code="file_not_kept", message=message))
        return warnings

    @contextmanager
    def _pinned(self, name: str) -> Iterator[Path]:
        """A hard link where the running child cannot swap it for a symbolic one."""
        with ExitStack() as stack:
            outputs = os.open(self.supervisor.outputs, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            stack.callback(os.close, outputs)
            folder = stack.enter_context(tempfile.TemporaryDirectory(dir=self.supervisor.folder))
            path = Path(folder, name)
            os.link(name, path, src_dir_fd=outputs, follow_symlinks=False)
            if not stat.S_ISREG(path.lstat().st_mode):
                raise _NotStored(_NOT_WRITTEN)
            yield path

    def _store(self, file: File, path: Path) -> None:
        size_bytes = path.stat().st_size
        if size_bytes > self.attempt.store.settings.max_upload_bytes:
            raise _NotStored("It is larger than BATCHGAUGE_MAX_UPLOAD_BYTES.")
        try:
            sha256 = self.artifacts.put(path, self.check)
        except WorkerError as error:
            raise _NotStored(str(error)) from error
        stored = file.model_copy(update={"sha256": sha256, "size_bytes": size_bytes})
        self.shutdown.retry_until_database_returns(partial(self.attempt.attach, stored))
        self._stored[file.name] = stored


def _offered(facts: Facts) -> dict[str, File]:
    return {file.name: file for file in facts.files[:_MAX_FILES]}
