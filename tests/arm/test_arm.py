"""The real Azure SDK and azure-identity, against scripted servers on loopback."""

import json
import os
import ssl
import subprocess
import threading
from urllib.parse import parse_qs, unquote

import certifi
import pytest
from azure import identity
from azure.core.pipeline.transport import RequestsTransport

from ndforge.arm.client import ArmClient
from ndforge.arm.errors import ArmError
from ndforge.arm.login import AmbientLogin
from ndforge.preflight.gather import gather
from support.arm_stub import ArmStub, error
from support.builders import H100, head_sku, ndforge, sku, usages
from support.outside import program

PLAN = ("preflight", "--size", H100, "--nodes", 2, "--region", "eastus", "--json")


def preflight(*flags):
    result = ndforge(*PLAN, *flags)
    report = json.loads(result.out)
    problems = [finding for finding in report["findings"] if finding["status"] != "pass"]
    return result.code, problems


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The pauses between attempts, recorded and not made."""
    asked = []
    monkeypatch.setattr(RequestsTransport, "sleep", lambda self, seconds: asked.append(seconds))
    return asked


def test_a_size_on_the_second_page_is_found_and_every_request_is_filtered(arm):
    link = "https://elsewhere.invalid/subscriptions/s/providers/Microsoft.Compute/skus?$skiptoken=2"
    arm.replies["/skus"] = [{"value": [head_sku()], "nextLink": link}]
    arm.replies["skiptoken"] = [{"value": [sku()]}]
    assert preflight() == (0, [])
    filters = [
        parse_qs(request.path.partition("?")[2])["$filter"] for request in arm.asked("/skus")
    ]
    assert filters == [["location eq 'eastus'"]] * 2


def test_throttling_is_retried_after_the_time_that_azure_names(arm, waits):
    arm.replies["/usages"].insert(0, error(429, "TooManyRequests", Retry_After=17))
    assert preflight() == (0, [])
    assert waits == [17]


def test_a_wait_past_the_deadline_is_not_begun(arm, waits):
    arm.replies["/usages"] = [error(429, "TooManyRequests", Retry_After=3600)]
    assert (preflight()[0], waits, len(arm.asked("/usages"))) == (3, [], 1)


def test_a_wait_that_cannot_be_read_is_left_to_the_backoff(arm, waits):
    arm.replies["/usages"].insert(0, error(503, "ServiceUnavailable", Retry_After="soon"))
    assert (preflight(), len(waits)) == ((0, []), 1)


def test_throttled_requests_do_not_come_back_in_step(arm, waits):
    arm.replies["/usages"] = [error(429, "TooManyRequests")]
    assert preflight("--region", "westus3")[0] == 3
    assert (len(set(waits)), max(waits) <= 4) == (8, True)


def test_a_link_keeps_its_own_spelling_of_the_query(arm):
    query = "api-version=2021-07-01&%24filter=location+eq+%27eastus%27&%24skiptoken=a%2Bb"
    arm.replies["/skus"] = [{"value": [], "nextLink": f"{arm.url}/skus?{query}"}]
    arm.replies["skiptoken"] = [{"value": [sku()]}]
    assert preflight() == (0, [])
    assert parse_qs(arm.asked("skiptoken")[0].path.partition("?")[2]) == parse_qs(query)


def test_there_is_one_retry_layer(arm):
    arm.replies["/usages"] = [error(500, "InternalServerError")]
    code, [finding] = preflight()
    assert (code, finding["id"], len(arm.asked("/usages"))) == (3, "not-checked", 5)


@pytest.mark.parametrize(
    "broken",
    [
        (200, b'{"value": [{"na', {}),
        (200, b'{"value": []}', {"Content-Length": 9999}),
        (200, b"<html>Sign in to the proxy</html>", {}),
        lambda request: request.connection.close(),
    ],
)
def test_a_reply_cut_short_is_asked_for_again_and_never_passes(arm, broken):
    arm.replies["/skus"].insert(0, broken)
    assert preflight() == (0, [])
    arm.replies["/skus"] = [broken]
    assert preflight()[0] == 3


@pytest.mark.parametrize("body", [{}, {"value": [1]}, {"value": [{"name": {"value": "cores"}}]}])
def test_a_reply_in_another_form_is_unknown(arm, body):
    arm.replies["/usages"] = [body]
    assert preflight()[0] == 3


@pytest.mark.parametrize(
    ("reply", "fix"),
    [
        (error(401, "InvalidAuthenticationToken"), "az login"),
        (error(403, "AuthorizationFailed", Retry_After=1), "Reader"),
        (error(409, "MissingSubscriptionRegistration", "Not for 'Microsoft.Compute'."), "register"),
    ],
)
def test_a_refusal_is_unknown_with_its_fix_and_nothing_is_written(arm, reply, fix):
    arm.replies["/usages"] = [reply]
    code, [finding] = preflight()
    assert (code, fix in finding["fix"], len(arm.asked("/usages"))) == (3, True, 1)
    assert {request.command for request in arm.requests} == {"GET"}


def test_a_server_that_never_finishes_meets_the_deadline(arm):
    done = threading.Event()

    def trickle(request):
        request.send(200, b"", {"Content-Length": 10**6})
        while not done.wait(0.05):
            request.wfile.write(b" ")

    arm.replies["/skus"] = [trickle]
    [facts] = gather(ArmClient(AmbientLogin(), seconds=0.5), ["eastus"], bool)
    done.set()
    assert "did not answer within 0.5 s" in facts.offers.cause


def test_a_misspelt_region_is_named(arm):
    arm.replies |= {"/skus": [{"value": []}], "/usages": [error(400, "NoRegisteredProviderFound")]}
    result = ndforge("preflight", "--size", H100, "--nodes", 2, "--region", "eastuss")
    assert (result.code, "did you mean eastus?" in result.out) == (1, True)


def test_held_nodes_are_not_counted_twice(arm):
    arm.replies["/usages"] = [{"value": usages({"cores": (100, 196)})}]
    assert preflight("--head-size", "D4s_v5")[0] == 1
    assert preflight("--head-size", "D4s_v5", "--held", 1) == (0, [])


def test_plain_http_is_for_loopback_only(monkeypatch):
    monkeypatch.setenv("NDFORGE_ARM_ENDPOINT", "http://arm.invalid")
    assert ndforge(*PLAN).code == 2


@pytest.fixture
def tls_arm(monkeypatch, tmp_path):
    """Resource Manager over TLS, and the sign-in authority too."""
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=stub"
    more = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([program("openssl"), *request.split(), *more], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    stub = ArmStub(context)
    issuer = f"{stub.url}/adfs"
    endpoints = {"authorization_endpoint": issuer, "token_endpoint": f"{issuer}/oauth2/v2.0/token"}
    stub.replies["openid-configuration"] = [endpoints | {"issuer": issuer}]
    stub.replies["/oauth2/"] = [{"access_token": "app-token", "expires_in": 3600}]
    # With the tenant `adfs`, the sign-in library asks no directory but the given one.
    monkeypatch.setenv("ARM_TENANT_ID", "adfs")
    monkeypatch.setenv("AZURE_AUTHORITY_HOST", stub.url)
    monkeypatch.setenv("NDFORGE_ARM_ENDPOINT", stub.url)
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")
    yield stub
    stub.stop()


@pytest.fixture
def az(monkeypatch, tmp_path):
    """A stand-in for the Azure CLI, which logs its calls."""
    script, log = tmp_path / "bin" / "az", tmp_path / "az.log"
    script.parent.mkdir()
    reply = json.dumps({"id": "cli-subscription", "accessToken": "cli-token", "expires_on": 2**33})
    script.write_text(f"#!/bin/sh\necho \"$2\" >> '{log}'\necho '{reply}'\n")
    script.chmod(0o755)
    monkeypatch.setenv("PATH", f"{script.parent}:{os.environ['PATH']}")
    return script, log


def test_the_cli_login_is_used_once_for_all_requests(tls_arm, az, monkeypatch):
    monkeypatch.delenv("ARM_SUBSCRIPTION_ID")
    assert preflight() == (0, [])
    assert sorted(az[1].read_text().split()) == ["get-access-token", "show"]
    for request in tls_arm.requests:
        assert request.headers["Authorization"] == "Bearer cli-token"
        assert "/subscriptions/cli-subscription/" in request.path


@pytest.mark.parametrize("wrong", ["authority", "host name"])
def test_a_server_that_cannot_prove_who_it_is_gets_no_token(tls_arm, az, monkeypatch, wrong):
    if wrong == "authority":
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", certifi.where())
    else:
        monkeypatch.setenv("NDFORGE_ARM_ENDPOINT", tls_arm.url.replace("127.0.0.1", "localhost"))
    code, findings = preflight()
    assert (code, "CERTIFICATE_VERIFY_FAILED" in findings[0]["message"]) == (3, True)
    assert tls_arm.requests == []


def test_a_redirect_is_not_followed(tls_arm, az, arm, monkeypatch):
    monkeypatch.setenv("NDFORGE_ARM_ENDPOINT", tls_arm.url)
    tls_arm.replies["/usages"] = [(307, b"", {"Location": f"{arm.url}/usages"})]
    assert (preflight()[0], arm.requests) == (3, [])


def test_a_failed_sign_in_is_not_repeated_for_each_request(tls_arm, az):
    script, log = az
    script.write_text(f"#!/bin/sh\necho \"$2\" >> '{log}'; exit 1\n")
    assert (preflight("--region", "westus3")[0], log.read_text()) == (3, "get-access-token\n")


def test_a_token_that_many_requests_find_refused_is_renewed_once(tls_arm, az):
    together = threading.Barrier(4)

    def refuse(request):
        together.wait(30)
        request.send(*error(401, "ExpiredAuthenticationToken", WWW_Authenticate="Bearer"))

    tls_arm.replies["/skus"] = tls_arm.replies["/usages"] = [refuse]
    assert preflight("--region", "westus3")[0] == 3
    assert (az[1].read_text().split(), len(tls_arm.requests)) == (["get-access-token"] * 2, 8)


def test_no_login_is_unknown_with_the_fix(tls_arm, az):
    az[0].write_text("#!/bin/sh\necho \"Please run 'az login'\" >&2; exit 1\n")
    code, findings = preflight()
    assert (code, "az login" in findings[0]["fix"], tls_arm.requests) == (3, True, [])


@pytest.mark.parametrize(
    ("variables", "sent"),
    [
        ({"ARM_CLIENT_SECRET": "hush"}, "client_secret=hush"),
        ({"ARM_USE_OIDC": "true", "ARM_OIDC_TOKEN": "federated"}, "client_assertion=federated"),
        (
            {
                "ARM_USE_OIDC": "true",
                "ACTIONS_ID_TOKEN_REQUEST_URL": "{url}/runner?v=1",
                "ACTIONS_ID_TOKEN_REQUEST_TOKEN": "job",
            },
            "client_assertion=from-runner",
        ),
    ],
)
def test_a_service_principal_wins_over_the_cli(tls_arm, az, monkeypatch, variables, sent):
    tls_arm.replies["/runner"] = [{"value": "from-runner"}]
    for name, value in (variables | {"ARM_CLIENT_ID": "app"}).items():
        monkeypatch.setenv(name, value.format(url=tls_arm.url))
    assert preflight() == (0, [])
    assert sent in unquote(tls_arm.asked("/oauth2/")[0].body)
    assert tls_arm.asked("/skus")[0].headers["Authorization"] == "Bearer app-token"
    assert not az[1].exists()


def test_stack_config_wins_over_the_variables():
    assert AmbientLogin({"azure-native:subscriptionId": "mine"}).subscription() == "mine"


def test_managed_identity_is_tried_only_when_asked_for(monkeypatch):
    monkeypatch.setattr(identity, "ManagedIdentityCredential", lambda client_id: "managed")
    assert isinstance(AmbientLogin().credential(), identity.AzureCliCredential)
    assert AmbientLogin({"azure-native:useMsi": True}).credential() == "managed"


def test_half_a_service_principal_says_what_is_missing(monkeypatch):
    monkeypatch.setenv("ARM_CLIENT_SECRET", "hush")
    with pytest.raises(ArmError, match="ARM_TENANT_ID"):
        AmbientLogin().get_token("scope")
