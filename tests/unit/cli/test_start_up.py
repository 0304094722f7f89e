"""What the command imports, which decides how fast it starts and what it needs installed."""

import subprocess
import sys


def test_help_imports_nothing_heavy():
    command = [
        sys.executable,
        "-X",
        "importtime",
        "-c",
        "import batchgauge_cli.main as m; m.main()",
    ]
    done = subprocess.run([*command, "--help"], capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"httpx", "pydantic", "rich", "yaml"}


def test_the_client_needs_only_the_base_install():
    modules = "batchgauge_cli.commands.submit_run, batchgauge_cli.output.listings"
    code = f"import sys, {modules}; print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert not set(done.stdout.split()) & {"torch", "numpy", "fastapi", "sqlalchemy", "celery"}
