"""Draft the next revision from the difference between the tables and the revisions so far."""

import sys
import tempfile
from contextlib import closing

from alembic import command
from alembic.script import ScriptDirectory

from batchgauge_migrations import alembic_config, upgrade
from batchgauge_store.db.database import Database

if __name__ == "__main__":
    head = ScriptDirectory.from_config(alembic_config()).get_current_head()
    with tempfile.TemporaryDirectory() as folder:
        url = f"sqlite:///{folder}/draft.db"
        upgrade(url)
        with closing(Database(url)) as database, database.write() as connection:
            command.revision(
                alembic_config(connection),
                " ".join(sys.argv[1:]),
                autogenerate=True,
                rev_id=f"r{int((head or 'r0')[1:]) + 1:03}",
            )
