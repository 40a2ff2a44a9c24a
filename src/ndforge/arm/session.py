"""The one pipeline to Resource Manager: reads, lists and long operations."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any
from urllib.parse import parse_qs, quote, urlsplit

import msgspec
from azure.core import PipelineClient
from azure.core.exceptions import AzureError, HttpResponseError
from azure.core.paging import ItemPaged
from azure.core.pipeline import Pipeline
from azure.core.pipeline.policies import HTTPPolicy, RequestIdPolicy, UserAgentPolicy
from azure.core.rest import HttpRequest
from azure.mgmt.core.polling.arm_polling import ARMPolling

from ndforge.arm.advice import with_advice
from ndforge.arm.errors import RUN_AGAIN, TRY_AGAIN, ArmError, TransientError, means_absent
from ndforge.arm.login import Login
from ndforge.arm.policies import Deadline, Decoder, Request, Response, Retry, SignIn, WholeReply
from ndforge.arm.properties import Properties, flatten
from ndforge.arm.replies import operation_failure, refusal
from ndforge.arm.transport import endpoint, transport_to

Query = Mapping[str, str] | None
Meanwhile = Callable[[], None]

POLL_SECONDS = 10
# Azure gives an extension 90 minutes, and nothing else in an operation takes longer.
OPERATION_SECONDS = 2 * 3600

decode_object: Decoder = msgspec.json.Decoder(dict[str, Any]).decode


class Session:
    """Safe to share between threads. With a deadline, no request or pause goes on past it.

    Without `resends`, a change of machines is sent once, as a lost reply may have been a yes.
    """

    def __init__(
        self, login: Login, deadline: Deadline | None = None, *, resends: bool = True
    ) -> None:
        self._url = endpoint()
        self._sign_in = SignIn(login)
        # Two of the SDKs' usual policies are left out: following redirects, which could take the
        # token to another host, and registering resource providers, which is a write.
        policies: list[Any] = [
            RequestIdPolicy(),
            UserAgentPolicy(user_agent="ndforge"),
            _Boundary(self._url),
            Retry(deadline, resends=resends),
            self._sign_in,
            WholeReply(deadline),
        ]
        self._pipeline: Pipeline[Any, Any] = Pipeline(transport_to(self._url), policies)

    def subscription(self) -> str:
        return self._sign_in.subscription()

    def get(self, path: str, version: str, query: Query = None) -> dict[str, Any]:
        return self._get(decode_object, quote(path), version, query)

    def read(self, path: str, version: str, query: Query = None) -> Properties | None:
        """A resource's flattened properties, or None if it does not exist."""
        try:
            return dict(flatten(self.get(path, version, query)))
        except ArmError as error:
            if means_absent(error.code):
                return None
            raise

    def listing(
        self, path: str, version: str, query: Query = None, decoder: Decoder = decode_object
    ) -> Iterator[Any]:
        """The entries of every page of a list, as Azure gives them."""
        return ItemPaged(
            lambda link: self._get(decoder, link or quote(path), version, query), _link_and_entries
        )

    def run(
        self,
        method: str,
        path: str,
        version: str,
        body: Properties | None = None,
        *,
        meanwhile: Meanwhile | None = None,
        wait: bool = True,
    ) -> None:
        """Begin a long operation, and wait for its end. `meanwhile` is called before each poll."""
        try:
            accepted = self._pipeline.run(_request(method, quote(path), version, {}, body))
        except ArmError as error:
            raise with_advice(error) from None
        if not wait:
            return
        client: Any = PipelineClient(self._url, pipeline=self._pipeline)
        polling = _Polling(meanwhile)
        try:
            polling.initialize(client, accepted, lambda response: None)
            if not polling.finished():
                polling.run()
        except HttpResponseError as error:
            raise with_advice(operation_failure(error)) from None

    def _get(self, decoder: Decoder, link: str, version: str, query: Query) -> dict[str, Any]:
        response = self._pipeline.run(_request("GET", link, version, query), decoder=decoder)
        return dict(response.context["body"])


class _Boundary(HTTPPolicy[Any, Any]):
    """Sends every request to our endpoint, polls included, and raises only our own errors."""

    def __init__(self, url: str) -> None:
        self._url = url

    def send(self, request: Request) -> Response:
        # Of a link from Azure only the path and the query are used, so no other host gets a token.
        if not request.http_request.url.startswith(f"{self._url}/"):
            link = urlsplit(request.http_request.url)
            request.http_request.url = f"{self._url}/{link.path.lstrip('/')}?{link.query}"
        try:
            response = self.next.send(request)
        except AzureError as error:
            cause = f"no whole reply came from {self._url}: {error}"
            raise TransientError(cause, fix=TRY_AGAIN) from None
        if response.http_response.status_code >= 300:
            raise refusal(response.http_response)
        return response


class _Polling(ARMPolling):
    def __init__(self, meanwhile: Meanwhile | None) -> None:
        super().__init__(POLL_SECONDS)
        self._meanwhile = meanwhile
        self._deadline = Deadline(OPERATION_SECONDS)

    def update_status(self) -> None:
        if not self._deadline.left():
            raise too_long()
        if self._meanwhile:
            self._meanwhile()
        super().update_status()


def too_long() -> ArmError:
    return ArmError(f"Azure has not finished after {OPERATION_SECONDS // 3600} h", fix=RUN_AGAIN)


def _request(method: str, link: str, version: str, query: Query, body: Any = None) -> HttpRequest:
    wanted = {"api-version": version, **(query or {})}
    # A link to a next page may have these already, with `$` spelt as `%24`.
    present = parse_qs(urlsplit(link).query)
    params = {name: quote(value) for name, value in wanted.items() if name not in present}
    return HttpRequest(method, link, params=params, json=body)


def _link_and_entries(page: dict[str, Any]) -> tuple[str | None, list[Any]]:
    if not isinstance(page.get("value"), list):
        raise ArmError("Azure's reply holds no list", fix=TRY_AGAIN)
    return page.get("nextLink") or None, page["value"]
