"""Names the cause of a request that failed, be it the service, a proxy before it, or TLS."""

import ssl

import httpx

from batchgauge.errors import BatchgaugeError, ServiceError, UnreachableError
from batchgauge.quoting import quoted

CHECK_URL = "Check BATCHGAUGE_URL, and that `batchgauge serve` is running."
RAISE_PROXY_LIMIT = "Raise the proxy's limit on a request's body. In nginx: client_max_body_size 0;"

_TRUST_THE_CA = (
    "If a private CA signed it, set SSL_CERT_FILE to a PEM file that holds the CA's certificate. "
    "Otherwise have the server send its whole chain."
)
_WRONG_NAME = "Use a name that the certificate lists, or have one issued for this name."
_WRONG_TIME = "Renew the certificate, or correct this machine's clock."
# By OpenSSL's X509_V_ERR_ numbers.
_CERTIFICATE_HINTS = {9: _WRONG_TIME, 10: _WRONG_TIME, 62: _WRONG_NAME, 64: _WRONG_NAME}


def of_tls(url: str, error: BaseException | None) -> UnreachableError | None:
    """The TLS failure behind `error`, if it is one that trying again would not mend."""
    while error and not isinstance(error, ssl.SSLError):
        error = error.__cause__ or error.__context__
    if isinstance(error, ssl.SSLCertVerificationError):
        message = f"The certificate of {url} is not trusted: {error.verify_message.rstrip('.')}."
        hint = _CERTIFICATE_HINTS.get(error.verify_code, _TRUST_THE_CA)
        return UnreachableError("untrusted_certificate", message, hint)
    if getattr(error, "reason", None) == "WRONG_VERSION_NUMBER":
        hint = "Use http:// for the API's own port, or the port of its TLS proxy."
        return UnreachableError("not_tls", f"{url} does not speak TLS.", hint)
    return None


def of_answer(url: str, response: httpx.Response) -> BatchgaugeError:
    response.read()
    status = response.status_code
    try:
        problem = response.json()
        code, message = str(problem["code"]), str(problem.get("message") or problem["detail"])
        hint = problem.get("hint") if problem.get("message") else None
    except (ValueError, KeyError, TypeError):
        if status == 400 and "HTTPS" in response.text:  # As nginx's page says.
            hint = "Start BATCHGAUGE_URL with https://."
            return UnreachableError("tls_expected", f"{url} expects TLS.", hint)
        code = f"http_{status}"
        message, hint = _without_details(url, response)
    if status >= 500:
        return UnreachableError(code, message, hint)
    if status == 401:
        hint = "Set BATCHGAUGE_TOKEN to a token from `batchgauge token create`."
    refusal = ServiceError(code, message, hint)
    refusal.status = status
    return refusal


def _without_details(url: str, response: httpx.Response) -> tuple[str, str]:
    """For a proxy's page, or the answer to a HEAD."""
    status = f"{response.status_code} {response.reason_phrase}"
    answered, proxy = f"{url} answered {status}.", f"A proxy at {url}"
    if response.headers.get("content-type") == "application/problem+json":
        return answered, "Run `batchgauge doctor`, or see the service's log."
    if response.is_redirect:
        location = quoted(response.headers.get("location"))
        return answered, f"Use the address it redirects to: {location}."
    match response.status_code:
        case 413:
            size = int(response.request.headers.get("content-length", 0))
            return f"{proxy} refused {size:,} bytes as too large (413).", RAISE_PROXY_LIMIT
        case 502 | 503:
            hint = "Check that the API is running, at the address that the proxy passes to."
            return f"{proxy} can't reach the service ({status}).", hint
        case 504:
            hint = "Raise its timeout (in nginx, proxy_read_timeout), and check that the API runs."
            return f"{proxy} stopped waiting for the service ({status}).", hint
    return answered, CHECK_URL
