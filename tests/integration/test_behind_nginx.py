"""The API, the client and the command behind a real nginx: the shipped config, and a bare one."""

import re
import subprocess
from contextlib import contextmanager

import httpx
import pytest
from pydantic import ValidationError

import batchgauge
from batchgauge.limits import MIB
from batchgauge_api.app import create_app
from batchgauge_store import tokens
from batchgauge_store.settings import Settings
from harness.api import problem, script_archive
from harness.parts.nginx import Nginx, PlainNginx
from harness.parts.servers import free_port
from harness.service import COMMAND, ROOT

pytestmark = pytest.mark.usefixtures("nginx_installed")

FORM = {"package": ("model.pt", script_archive())}
PROXIES = {
    "shipped": lambda port: Nginx([port]),
    "shipped, with TLS and a prefix": lambda port: Nginx([port], prefix="/ml/perf", tls=True),
    "bare": PlainNginx,
    "bare, stripping a prefix": lambda port: PlainNginx(port, prefix="/perf"),
}


@contextmanager
def through(proxy, **options):
    options |= {"base_url": proxy.url, "verify": proxy.trust(), "trust_env": False, "timeout": 60}
    with httpx.Client(**options) as client:
        yield client


@pytest.fixture(params=PROXIES)
def proxy(request, api):
    with PROXIES[request.param](api.base_url.port) as started:
        api.store.settings.public_url = started.url
        yield started


@pytest.fixture
def secret(api):
    return tokens.create(api.store, "ann", "submit")[1]


def test_without_tokens_a_forwarded_request_is_refused_unless_that_is_allowed(api, proxy):
    with through(proxy) as client:
        for response in (client.post("/jobs", files=FORM), client.get("/jobs"), client.get("/")):
            assert problem(response) == (403, "forwarded_without_tokens")
        assert api.get("/jobs").json()["jobs"] == []
        api.store.settings.allow_proxy_without_tokens = True
        assert client.post("/jobs", files=FORM).json()["owner"] == "local"
        foreign = client.post("/jobs", files=FORM, headers={"Origin": "https://pages.example"})
        assert problem(foreign) == (403, "foreign_origin")


def test_each_header_of_a_proxy_counts_and_allowing_one_admits_only_the_public_name(api):
    for name in ("Forwarded", "Via", "X-Real-IP", "X-Forwarded-For", "X-Forwarded-Proto"):
        assert problem(api.get("/jobs", headers={name: "x"})) == (403, "forwarded_without_tokens")
    api.store.settings.allow_proxy_without_tokens = True
    api.store.settings.public_url = "https://perf.example"
    for name in ("Host", "X-Forwarded-Host"):
        assert api.get("/jobs", headers={name: "perf.example"}).is_success
        assert problem(api.get("/jobs", headers={name: "pages.example"})) == (403, "foreign_host")


def test_every_address_in_an_answer_leads_through_the_proxy(api, proxy, secret):
    bearer = {"Authorization": f"Bearer {secret}"}
    with through(proxy, headers=bearer) as client:
        posted = client.post("/jobs", files=FORM)
        for made in (posted, client.post(f"/jobs/{posted.json()['id']}/rerun")):
            location = made.url.join(made.headers["location"])
            assert location == f"{proxy.url}/jobs/{made.json()['id']}"
        assert client.get("/jobs/").headers["location"] == f"{proxy.url}/jobs"
        assert client.get("/openapi.json").json()["servers"] == [{"url": proxy.url}]
        with client.stream("GET", f"{location}/events") as stream:
            lines = stream.iter_lines()
            assert "event: progress" in lines
            client.post(f"{location}/cancel")
            assert "event: end" in lines
        report = client.get(f"{location}/report", params={"format": "markdown"})
        assert f"({proxy.url}/ui/jobs/" in report.text
        page = client.get("/", headers={"Accept": "text/html"})
        links = set(re.findall(r'(?:href|src)="(/[^"]*)"', page.text))
        assert len(links) > 5
        assert {client.get(page.url.join(link)).status_code for link in links} == {200}
    # Health checks and workers call the API itself, with no prefix.
    assert api.get("/readyz").is_success and api.get("/jobs", headers=bearer).is_success


def test_signing_in_needs_no_header_that_plain_http_lacks(proxy, secret):
    origin = {"Origin": proxy.url.removesuffix(proxy.prefix)}
    with through(proxy) as client:
        signed_in = client.post("/ui/sign-in", data={"token": secret}, headers=origin)
        assert signed_in.status_code == 303
        assert signed_in.url.join(signed_in.headers["location"]) == f"{proxy.url}/"
        assert client.post("/jobs", files=FORM, headers=origin).json()["owner"] == "ann"
        foreign = client.post("/jobs", files=FORM, headers={"Origin": "http://127.0.0.1:1"})
        assert problem(foreign) == (403, "foreign_origin")


def test_without_a_public_url_the_shipped_config_signs_in_and_a_bare_one_says_why_not(api, secret):
    def sign_in(proxy):
        with proxy, through(proxy, headers={"Origin": proxy.url}) as client:
            return client.post("/ui/sign-in", data={"token": secret})

    assert sign_in(Nginx([api.base_url.port])).status_code == 303
    assert "BATCHGAUGE_PUBLIC_URL" in sign_in(PlainNginx(api.base_url.port)).json()["hint"]


def test_the_shipped_config_passes_a_large_model_and_goes_round_a_dead_api(api, secret, tmp_path):
    (tmp_path / "model.pt").write_bytes(script_archive(bytes(8 * MIB)))
    with (
        Nginx([free_port(), api.base_url.port]) as proxy,
        batchgauge.Client(proxy.url, secret, retry_s=0) as client,
    ):
        assert client.submit(tmp_path / "model.pt").status == "queued"


def test_a_proxys_size_limit_is_named_and_nothing_is_called_uploaded(api, secret, tmp_path):
    (tmp_path / "model.pt").write_bytes(script_archive(bytes(2 * MIB)))
    with PlainNginx(api.base_url.port) as proxy:
        command = [*COMMAND, "submit", tmp_path / "model.pt", "--url", proxy.url, "--token", secret]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (done.returncode, "client_max_body_size" in done.stderr) == (2, True), done.stderr
    assert "Uploaded" not in done.stderr and "BATCHGAUGE_URL" not in done.stderr


def test_the_limit_is_named_when_the_proxy_hangs_up_during_the_upload(api, secret, tmp_path):
    (tmp_path / "model.pt").write_bytes(script_archive(bytes(32 * MIB)))
    with (
        PlainNginx(api.base_url.port, directives="lingering_close off;") as proxy,
        batchgauge.Client(proxy.url, secret, retry_s=0) as client,
        pytest.raises(batchgauge.ServiceError, match="too large"),
    ):
        client.submit(tmp_path / "model.pt")


def test_each_fault_of_tls_is_named_at_once(api, secret, monkeypatch):
    def failure(url):
        with (
            pytest.raises(batchgauge.BatchgaugeError) as caught,
            batchgauge.Client(url, secret, on_retry=pytest.fail) as client,
        ):
            client.workers()
        return str(caught.value)

    with Nginx([api.base_url.port], tls=True) as proxy:
        assert "SSL_CERT_FILE" in failure(proxy.url)
        assert "with https://" in failure(proxy.url.replace("https", "http"))
        assert "does not speak TLS" in failure(f"https://127.0.0.1:{api.base_url.port}")
        monkeypatch.setenv("SSL_CERT_FILE", str(proxy.folder / "absent.pem"))
        assert "absent.pem" in failure(proxy.url)
        monkeypatch.setenv("SSL_CERT_FILE", str(proxy.ca_file))
        assert "a name that the certificate lists" in failure(f"https://127.0.0.1:{proxy.port}")
        with batchgauge.Client(proxy.url, secret) as client:
            assert client.workers() == []


def test_a_proxy_without_its_api_or_out_of_patience_is_named(api, secret):
    job = api.accepted(headers={"Authorization": f"Bearer {secret}"})
    impatient = PlainNginx(api.base_url.port, directives="proxy_read_timeout 1s;")
    for proxy, cause in [(PlainNginx(free_port()), "can't reach"), (impatient, "stopped waiting")]:
        with (
            proxy,
            batchgauge.Client(proxy.url, secret, retry_s=0) as client,
            pytest.raises(batchgauge.UnreachableError, match=f"A proxy at .* {cause}"),
        ):
            client.job(job["id"]).wait()


def test_every_recipe_and_hint_waits_for_less_than_nginxs_default_timeout():
    patterns = ("README.md", "docs/*.md", "examples/ci/*", "api/**/*.html", "api/**/*.py")
    texts = [path.read_text() for pattern in patterns for path in ROOT.glob(pattern)]
    waits = [int(seconds) for text in texts for seconds in re.findall(r"[?&]wait=(\d+)", text)]
    assert len(waits) >= 4 and max(waits) <= 50


def test_a_public_url_that_cannot_work_is_refused(tmp_path):
    for url in ("perf.example", "https://a/b?c", "https://a/../b", "https://u:p@a", "https://a//b"):
        with pytest.raises(ValidationError, match="PREFIX"):
            Settings(public_url=url)
    with pytest.raises(batchgauge.InputError, match="another prefix"):
        create_app(Settings(data_dir=tmp_path, public_url="https://perf.example/jobs/"))
