"""Keep slurmdbd's accounts and users in step with the stack's teams and the head's logins."""

from __future__ import annotations

import contextlib
import pwd

from ndforge_node.host import Host, ToolError
from ndforge_node.site import NO_TEAM, Accounting, Team

_OURS = "ndforge"  # an account's description
_LOGINS = range(1000, 10**9)
_NOBODY = 65534


def reconcile(host: Host, accounting: Accounting) -> None:
    """Where limits hold, Slurm refuses anyone that it does not know. So it is told of everyone."""

    def show(*what: str) -> list[list[str]]:
        output = host.run("sacctmgr", "--noheader", "--parsable2", "show", *what, timeout=60)
        return [line.split("|") for line in output.splitlines()]

    def change(*what: str) -> None:
        host.run("sacctmgr", "--immediate", *what, timeout=60)

    described = dict(row[:2] for row in show("account", "format=Account,Description"))
    rows = show("association", "format=Account,User,Share,GrpTRES")
    teams = {team.name: team for team in (Team(NO_TEAM), *accounting.teams)}
    gone = (name for name, words in described.items() if words == _OURS and name not in teams)
    settings = {account: (share, limit) for account, user, share, limit in rows if not user}
    for team in (*teams.values(), *map(Team, gone)):
        if team.name not in settings:
            change("add", "account", team.name, f"Description={_OURS}")
        limit = "" if team.max_gpus is None else f"gres/gpu={team.max_gpus}"
        if settings.get(team.name, ("1", "")) != (str(team.share), limit):
            wanted = f"Fairshare={team.share}", f"GrpTRES={limit or 'gres/gpu=-1'}"
            change("modify", "account", "where", f"Name={team.name}", "set", *wanted)

    members = {user: team.name for team in accounting.teams for user in team.users}
    defaults = dict(row[:2] for row in show("user", "format=User,DefaultAccount"))
    logins = {it.pw_name for it in pwd.getpwall() if it.pw_uid in _LOGINS and it.pw_uid != _NOBODY}
    # A directory service may not list its users, but those who have submitted are known.
    queued = host.run("squeue", "--all", "--noheader", "--format=%u", timeout=60).split()
    for user in sorted({*logins, *members, *queued} - {"root"}):
        accounts = {account for account, name, *_ in rows if name == user}
        own = {account for account in accounts if described.get(account) == _OURS}
        if user not in members and accounts - own:
            continue  # an operator has placed them by hand
        account = members.get(user, NO_TEAM)
        if account not in accounts:
            change("add", "user", user, f"Account={account}")
        if defaults.get(user, account) != account:
            change("modify", "user", "where", f"Name={user}", "set", f"DefaultAccount={account}")
        for former in own - {account}:
            with contextlib.suppress(ToolError):  # refused while they have jobs there
                change("delete", "user", "where", f"Name={user}", f"Account={former}")
