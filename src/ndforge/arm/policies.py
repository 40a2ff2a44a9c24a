"""Where our requests must differ from the defaults of azure-core's pipeline."""

import random
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from azure.core.credentials import AccessToken
from azure.core.exceptions import DecodeError
from azure.core.pipeline import PipelineRequest, PipelineResponse
from azure.core.pipeline.policies import HTTPPolicy, RetryPolicy

from ndforge.arm.errors import TRY_AGAIN, ArmError
from ndforge.arm.login import Login
from ndforge.arm.replies import TRANSIENT_STATUSES, retry_after

Request = PipelineRequest[Any]
Response = PipelineResponse[Any, Any]
Decoder = Callable[[bytes], dict[str, Any]]

_SCOPE = "https://management.azure.com/.default"
_RETRIES = 4
_RETRY_SECONDS = 300
_CONNECT_SECONDS = 10
_READ_SECONDS = 120
_SIGN_IN_FAILURE_SECONDS = 5
_RENEW_EARLY_SECONDS = 120


class Deadline:
    """A time limit, counted from its creation."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._end = time.monotonic() + seconds

    def left(self) -> float:
        return max(0.0, self._end - time.monotonic())

    def missed(self) -> ArmError:
        return ArmError(f"Azure did not answer within {self._seconds:g} s", fix=TRY_AGAIN)


class Retry(RetryPolicy[Any, Any]):
    """Retries throttling, server errors and broken replies, and never pauses past the deadline."""

    def __init__(self, deadline: Deadline | None, *, resends: bool = True) -> None:
        super().__init__()
        self._deadline, self._resends = deadline, resends

    def configure_retries(self, options: dict[str, Any]) -> dict[str, Any]:
        # Our writes are safe to repeat: each sets a value, or acts on machines that it names.
        methods = {"DELETE", "GET", "PATCH", "POST", "PUT"}
        settings = super().configure_retries(options) | {"methods": methods}
        settings |= dict.fromkeys(("total", "connect", "read", "status"), _RETRIES)
        return settings | {"deadline": self._deadline or Deadline(_RETRY_SECONDS)}

    def is_retry(self, settings: dict[str, Any], response: Response) -> bool:
        # The default also repeats a 403 that comes with a Retry-After header.
        return response.http_response.status_code in TRANSIENT_STATUSES

    def increment(self, settings: dict[str, Any], response: Any = None, error: Any = None) -> bool:
        if not self._resends and response.http_request.method in ("PATCH", "POST"):
            return False
        may_retry = super().increment(settings, response, error)
        asked = None if error else retry_after(response.http_response)
        # The default backoff has no jitter, so regions throttled together would return together.
        backoff = random.uniform(0, 0.25 * 2 ** len(settings["history"]))
        settings["pause"] = backoff if asked is None else asked
        return may_retry and settings["pause"] < settings["deadline"].left()

    def sleep(self, settings: dict[str, Any], transport: Any, response: Any = None) -> None:
        transport.sleep(settings["pause"])


class SignIn(HTTPPolicy[Any, Any]):
    """Signs each request, and sends it once more with a new token after any 401.

    One thread signs in while the others wait, as each attempt may start the Azure CLI. azure-core's
    own bearer policy has no lock, and renews only on a claims challenge.
    """

    def __init__(self, login: Login) -> None:
        self._login = login
        self._subscription = ""
        self._token = AccessToken("", expires_on=0)
        self._lock = threading.Lock()
        self._failure: tuple[ArmError, Deadline] | None = None

    def subscription(self) -> str:
        with self._alone():
            self._subscription = self._subscription or self._login.subscription()
            return self._subscription

    def send(self, request: Request) -> Response:
        # A plain-HTTP endpoint is a stand-in on loopback, and is never sent a token.
        if not request.http_request.url.startswith("https:"):
            return self.next.send(request)
        token = self._sign(request)
        response = self.next.send(request)
        if response.http_response.status_code != 401:
            return response
        self._sign(request, refused=token)
        return self.next.send(request)

    def _sign(self, request: Request, refused: AccessToken | None = None) -> AccessToken:
        with self._alone():
            expires_soon = self._token.expires_on < time.time() + _RENEW_EARLY_SECONDS
            if expires_soon or self._token is refused:
                self._token = self._login.get_token(_SCOPE)
            request.http_request.headers["Authorization"] = f"Bearer {self._token.token}"
            return self._token

    @contextmanager
    def _alone(self) -> Iterator[None]:
        """Take the lock. A failure is remembered briefly, so waiting threads do not repeat it."""
        with self._lock:
            if self._failure and self._failure[1].left():
                raise self._failure[0]
            try:
                yield
            except ArmError as error:
                self._failure = error, Deadline(_SIGN_IN_FAILURE_SECONDS)
                raise


class WholeReply(HTTPPolicy[Any, Any]):
    """Reads and decodes the body within each attempt, so that a broken one is retried too.

    A request names its decoder in the option `decoder`, and finds the result in `context["body"]`.
    """

    def __init__(self, deadline: Deadline | None) -> None:
        self._deadline = deadline

    def send(self, request: Request) -> Response:
        options = request.context.options
        decoder = request.context.setdefault("decoder", options.pop("decoder", None))
        seconds = self._deadline.left() if self._deadline else _READ_SECONDS
        if self._deadline and not seconds:
            raise self._deadline.missed()
        # Only a streamed body is read in the large blocks that the transport is set up for.
        options.update(
            connection_timeout=min(_CONNECT_SECONDS, seconds), read_timeout=seconds, stream=True
        )
        response = self.next.send(request)
        content = response.http_response.read()
        if decoder and response.http_response.status_code < 300:
            try:
                response.context["body"] = decoder(content)
            except msgspec.DecodeError as error:
                raise DecodeError(f"it is cut short or malformed ({error})") from None
        return response
