"""The script of Azure's Custom Script extension: the rest of the agent, and the secrets.

Azure encrypts it for the machine, where only root can read it. Custom data is no place for
secrets, and any job can read user data.
"""

import base64
import gzip
import json
import shlex
from collections.abc import Mapping

from ndforge.machine import archive
from ndforge.machine.environment import SECRET_FILE
from ndforge_node import install, sync
from ndforge_node.findings import Finding, Status, as_report
from ndforge_node.settings import SECRET_SETTINGS_FILE
from ndforge_node.site import MUNGE_KEY_FILE, SITE_FILE

_WAIT_SECONDS = 20 * 60
_POLL_SECONDS = 5
_SECRETS_START, _SECRETS_END = "# The secrets.", "# End of the secrets."
_NOTHING_TO_SET_UP = json.dumps(as_report([Finding("setup", Status.PASS, "agent", "installed")]))
_PAM_FILE = "/etc/pam.d/sshd"


def script(munge_key: str | None, secrets: Mapping[str, str]) -> str:
    """Gzipped and in base64, as Azure takes it. `secrets` has the text of files, by path.

    It writes its files first, as it may run before cloud-init has installed anything. On a new
    machine it then holds up the deployment until the setup is done, but never fails it: a failed
    extension would block every later update, and one bad node would fail them all.
    """
    release, staged = archive.agent_release(), install.STAGED
    text = f"""\
#!/bin/sh
set -e
umask 022
awaits_the_rest() {{ grep -qsx {release}{install.CORE_ONLY} {install.RELEASE_FILE}; }}
has_agent() {{ [ -e {install.RELEASE_FILE} ] && ! awaits_the_rest; }}
is_set_up() {{ [ ! -e {SITE_FILE} ] || systemctl --quiet is-active ndforge-setup.service; }}
# Azure keeps the output, where `ndforge up` reads it.
report() {{
  [ -e {SITE_FILE} ] || ! has_agent || {{ echo '{_NOTHING_TO_SET_UP}'; return; }}
  {install.LAUNCHER} setup --last --json | tr -d '\\n'
}}
save() {{ {archive.SAVE_BUNDLE} "$1"; }}
has_agent && was_running=true || was_running=false

mkdir -p {staged}
base64 -d <<'END' | save {staged}/draft
{base64.encodebytes(archive.rest()).decode()}END
mv {staged}/draft {staged}/{release}.zip
{_write_secrets({**secrets, MUNGE_KEY_FILE: munge_key} if munge_key else secrets)}
# A running machine changes only by `ndforge node sync`.
set +e
if $was_running; then report; exit 0; fi
for attempt in $(seq {_WAIT_SECONDS // _POLL_SECONDS}); do
  awaits_the_rest && (cd {install.HOME} && /usr/bin/python3 -ESm ndforge_node.install)
  has_agent && is_set_up && break
  sleep {_POLL_SECONDS}
done
[ -z "$changed" ] || systemctl try-restart --no-block ndforge-watch.service
report
exit 0
"""
    return base64.b64encode(archive.gzipped(text)).decode()


def text_of(whole: str) -> bytes:
    """A script as Azure runs it. Azure takes one gzipped or plain."""
    packed = base64.b64decode(whole)
    return gzip.decompress(packed) if packed.startswith(b"\x1f\x8b") else packed


def secrets_part(whole: str) -> bytes:
    """The part of a script that writes the secrets, which a sync runs on a running machine."""
    text = text_of(whole).decode()
    return text[text.find(f"\n{_SECRETS_START}\n") : text.rfind(f"\n{_SECRETS_END}\n")].encode()


def _write_secrets(files: Mapping[str, str]) -> str:
    """The shell's own printf puts no secret in a process's arguments."""
    paths = dict.fromkeys([SECRET_FILE, str(SECRET_SETTINGS_FILE), *files])
    calls = "".join(f"keep {path} {shlex.quote(files.get(path, ''))}\n" for path in paths)
    # pam_env reads the file as root, so users get the variables and daemons cannot read them.
    pam = f"session optional pam_env.so envfile={SECRET_FILE} user_readenv=0"
    to_logins = f"grep -qF {SECRET_FILE} {_PAM_FILE} || echo '{pam}' >>{_PAM_FILE}\n"
    return f"""\
{_SECRETS_START}
changed=
keep() {{
  if [ -z "$2" ]; then [ ! -e "$1" ] || changed=1; rm -f "$1"; return; fi
  (umask 377; rm -f "$1.new"; printf %s "$2" >"$1.new")
  cmp -s "$1.new" "$1" || changed=1
  mv -f "$1.new" "$1"
}}
mkdir -p {SITE_FILE.parent} {sync.UNFINISHED_FILE.parent}
{calls}{to_logins if SECRET_FILE in files else ""}\
# Services take new secrets when a sync restarts them.
[ -z "$changed" ] || ! ${{was_running:-true}} || : >{sync.UNFINISHED_FILE}
{_SECRETS_END}"""
