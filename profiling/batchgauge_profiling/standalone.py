"""The child as a program, for `profile()`: a request on stdin, events on the given descriptor."""

import os
import sys

from batchgauge.protocol import Event, Request
from batchgauge_profiling import child
from batchgauge_profiling.steps.load import LoadStep
from batchgauge_profiling.steps.sweep import SweepStep


def main() -> None:
    request = Request.model_validate_json(sys.stdin.buffer.read())
    with os.fdopen(int(sys.argv[1]), "w") as pipe:

        def emit(event: Event) -> None:
            print(event.model_dump_json(), file=pipe, flush=True)

        child.run(request, emit, (LoadStep(), SweepStep()))


if __name__ == "__main__":
    main()
