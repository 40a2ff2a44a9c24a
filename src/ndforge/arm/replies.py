"""Turn Resource Manager's error replies into errors with a cause and a fix."""

from typing import Any

import msgspec
from azure.core.exceptions import HttpResponseError
from azure.core.pipeline.policies import RetryPolicy
from azure.core.rest import HttpResponse

from ndforge.arm.errors import RUN_AGAIN, THROTTLED, TRY_AGAIN, ArmError, TransientError

TRANSIENT_STATUSES = frozenset({408, 429, 500, 502, 503, 504})

_OTHER_FIX = "check the subscription's id and state with `az account show`, and the region"
_FIXES = {
    401: "sign in again: `az login`, or renew the service principal's secret",
    403: "have this identity granted the Reader role on the subscription",
    404: "check the subscription id",
}


def refusal(reply: HttpResponse) -> ArmError:
    try:
        error = msgspec.json.decode(reply.content, type=dict[str, Any]).get("error")
    except msgspec.DecodeError:
        error = None
    details = error if isinstance(error, dict) else {}
    code, message = str(details.get("code", "")), str(details.get("message") or "")
    cause = f"Azure answered {reply.status_code} {code or reply.reason}"
    if message:
        cause += f": {message.rstrip('.')}"
    if reply.status_code not in TRANSIENT_STATUSES:
        fix = _FIXES.get(reply.status_code, _OTHER_FIX)
        return ArmError(cause, fix=fix, code=code, azure_message=message)
    fix = TRY_AGAIN
    if pause := retry_after(reply):
        fix = f"Azure asks for a pause of {pause:.0f} s: wait, or raise --timeout"
    code = THROTTLED if reply.status_code == 429 else code
    return TransientError(cause, fix=fix, code=code, azure_message=message)


def operation_failure(failure: HttpResponseError) -> ArmError:
    """The error of an operation that Azure accepted, and that failed later."""
    if failure.error is None:
        return ArmError(f"Azure's operation failed: {failure.message}", fix=RUN_AGAIN)
    # A general outer code can wrap the one that names the cause.
    error = next(iter(failure.error.details), failure.error)
    code, message = error.code or "", str(error.message)
    cause = f"Azure's operation failed with {code}: {message.rstrip('.')}"
    return ArmError(cause, fix=RUN_AGAIN, code=code, azure_message=message)


def retry_after(reply: HttpResponse) -> float | None:
    """The seconds that Azure asks us to wait, or None if it does not say."""
    try:
        return RetryPolicy().parse_retry_after(reply.headers.get("Retry-After", ""))
    except ValueError:
        return None
