"""One worker of a `WorkerPool`. People run `batchgauge worker`."""

import logging
import sys

from batchgauge.errors import BatchgaugeError
from batchgauge_store import logs
from batchgauge_store.settings import Settings
from batchgauge_worker import main
from batchgauge_worker.pool import CANNOT_START

settings = Settings()
logs.configure(settings)
try:
    main.run(sys.argv[1], settings, until_stdin_closes=True)
except BatchgaugeError as error:
    logging.getLogger(__package__).error("%s", error, extra={"code": error.code})
    sys.exit(CANNOT_START)
