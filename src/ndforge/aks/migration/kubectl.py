"""Calls to the cluster, made with the user's kubectl so that their login applies."""

import json
import shutil
import subprocess
from enum import Enum
from typing import Any

from ndforge.aks.workloads.fields import Fields
from ndforge.errors import InputError, NdforgeError

MANAGER = "ndforge-migrate"

_CALL_SECONDS = 120.0


class Refusal(Enum):
    """Why the API server refused a request. Each value is the text by which kubectl shows it."""

    TOO_MANY_REQUESTS = "(TooManyRequests)"  # for an eviction: a disruption budget forbids it
    NOT_FOUND = "(NotFound)"
    CONFLICT = "(Conflict)"
    SEVERAL_BUDGETS = "more than one PodDisruptionBudget"
    FORBIDDEN = "(Forbidden)"
    OTHER = "Error from server"


class KubectlError(NdforgeError):
    """`refusal` is None unless the API server was reached and refused the request."""

    def __init__(self, cause: str, *, fix: str = "", refusal: Refusal | None = None) -> None:
        super().__init__(cause, fix=fix)
        self.refusal = refusal


class NoAnswerError(KubectlError):
    pass


class Kubectl:
    def __init__(self, context: str | None = None) -> None:
        if not (program := shutil.which("kubectl")):
            raise InputError("kubectl is not on PATH", fix="install it with `az aks install-cli`")
        self._command = [program]
        # Pass it on each call, so that switching context elsewhere cannot redirect a drain.
        self.context = context or self._run("config", "current-context").strip()
        self._command.append(f"--context={self.context}")

    def get(self, kinds: str, *options: str) -> list[Fields]:
        answer = self._run("get", kinds, "--all-namespaces", "--output=json", *options)
        try:
            return list(json.loads(answer)["items"])
        except (KeyError, TypeError, ValueError):
            raise KubectlError(
                f"kubectl gave no list of {kinds}", fix=f"try `kubectl get {kinds} -o json`"
            ) from None

    def patch_node(self, name: str, patch: Fields) -> None:
        options = ("--type=merge", f"--field-manager={MANAGER}", f"--patch={json.dumps(patch)}")
        self._run("patch", "node", name, *options)

    def evict(self, namespace: str, name: str, uid: str, *, seconds: float) -> None:
        """The uid keeps this from evicting a StatefulSet's next pod, which has the same name."""
        eviction: dict[str, Any] = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": namespace, "name": name},
            "deleteOptions": {"preconditions": {"uid": uid}},
        }
        path = f"/api/v1/namespaces/{namespace}/pods/{name}/eviction"
        self._run("create", f"--raw={path}", "-f", "-", stdin=json.dumps(eviction), seconds=seconds)

    def _run(self, *arguments: str, stdin: str = "", seconds: float = _CALL_SECONDS) -> str:
        """Time out here, because kubectl retries some refusals for minutes."""
        try:
            done = subprocess.run(
                [*self._command, *arguments],
                input=stdin,
                capture_output=True,
                encoding="utf-8",
                errors="replace",
                timeout=seconds,
                check=False,
            )
        except subprocess.TimeoutExpired:
            raise NoAnswerError(
                f"`kubectl {arguments[0]}` gave no answer in {seconds:.0f} s",
                fix="see that `kubectl get nodes` works without a prompt, and run this again",
            ) from None
        except OSError as error:
            raise KubectlError(
                f"kubectl cannot run: {error.strerror}", fix="reinstall it"
            ) from None
        if done.returncode:
            said = (done.stderr.strip().splitlines() or ["no message"])[-1]
            refusal = next((each for each in Refusal if each.value in said), None)
            cause = f"`kubectl {arguments[0]}` failed: {said}"
            raise KubectlError(cause, fix=_fix_for(refusal), refusal=refusal)
        return done.stdout


def _fix_for(refusal: Refusal | None) -> str:
    if refusal is Refusal.FORBIDDEN:
        return "use a login that may list workloads, patch nodes and evict pods"
    if refusal:
        return "once that is settled, run this again, and it goes on from here"
    return "run `az aks get-credentials` for the stack's cluster, or pass --context"
