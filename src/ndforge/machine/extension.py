"""The script of Azure's Custom Script extension: the rest of the agent, and the secrets.

Azure encrypts it for the machine, where only root can read it. Custom data is no place for
secrets, and any job can read user data.
"""

import base64
import shlex

from ndforge.machine import archive
from ndforge_node import install
from ndforge_node.site import MUNGE_KEY_FILE, SITE_FILE

_WAIT_SECONDS = 20 * 60
_POLL_SECONDS = 5


def script(munge_key: str | None) -> str:
    """In base64, as Azure takes it.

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
has_agent && was_running=true || was_running=false

mkdir -p {staged} {SITE_FILE.parent}
base64 -d >{staged}/draft <<'END'
{base64.encodebytes(archive.rest()).decode()}END
mv {staged}/draft {staged}/{release}.zip
{_write_secret(MUNGE_KEY_FILE, munge_key) if munge_key else ""}
# A running machine changes only by `ndforge node sync`.
if $was_running; then exit 0; fi

set +e
for attempt in $(seq {_WAIT_SECONDS // _POLL_SECONDS}); do
  awaits_the_rest && (cd {install.HOME} && /usr/bin/python3 -ESm ndforge_node.install)
  has_agent && is_set_up && break
  sleep {_POLL_SECONDS}
done
[ -e {SITE_FILE} ] && {install.LAUNCHER} setup --last
exit 0
"""
    return base64.b64encode(text.encode()).decode()


def _write_secret(path: str, secret: str) -> str:
    """The shell's own printf puts the secret in no process's arguments."""
    return f"(umask 377; printf %s {shlex.quote(secret)} >{path}.new)\nmv {path}.new {path}\n"
