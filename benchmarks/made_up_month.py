"""A seeded, made-up history of a cluster: jobs of three teams, faults, a weekend and a gap."""

import random
from collections import Counter

from ndforge.operate.usage.sources import Drain, Records, Run
from ndforge_node.jobs import attempts
from ndforge_node.jobs.attempts import Attempt

HOUR, DAY, GPUS = 3600, 86_400, 8
USERS = {"ada": "vision", "bob": "speech", "cyd": "vision", "dee": "language"}
NAMES = ("pretrain-70b", "finetune-8b", "distil", "ablation", "eval-sweep")
CAUSES = ("gpu-xid: GPU 3: the kernel logged Xid 79", "gpu-ecc: GPU 5: uncorrected ECC errors: 2")


def history(nodes: int, start: int, days: int = 30) -> tuple[dict[int, Counter[str]], Records]:
    """Blocks of up to ten nodes each run one job after another."""
    rng, end, runs, drains = random.Random(nodes), start + days * DAY, [], []
    changes: dict[int, Counter[str]] = {}

    def use(kind: str, first: int, last: int, gpus: int) -> None:
        for time, sign in ((first, 1), (last, -1)):
            changes.setdefault(time // 60 * 60, Counter()).update(
                {kind: sign * gpus, "idle": -sign * gpus}
            )

    for block in range(0, nodes, 10):
        count, now = min(10, nodes - block), start
        hosts = f"gpu-[{block}-{block + count - 1}]"
        while (now := now + rng.choice([1, 2, 5, 20, 240]) * 60) < end - HOUR:
            if (now - start) // DAY % 7 == 6 and rng.random() < 0.9:
                now += 8 * HOUR
                continue
            user, job = rng.choice(list(USERS)), str(10_000 + len(runs))
            who, stop = (
                (job, user, USERS[user], rng.choice(NAMES)),
                min(end, now + rng.randint(2, 20) * HOUR),
            )
            fails = rng.random() < 0.04 and stop < end - 3 * HOUR
            noted = Attempt(
                now + 60,
                now + 600,
                stop - 1500,
                (stop - now) // 70,
                *((0, "") if fails else (stop - 60, "done")),
            )
            comment = "" if who[3] == "eval-sweep" else attempts.MARK + attempts.note([noted])
            runs.append(
                Run(
                    *who,
                    now,
                    stop,
                    "REQUEUED" if fails else "COMPLETED",
                    count * GPUS,
                    hosts,
                    comment,
                )
            )
            use("job", now, stop, count * GPUS)
            now = stop
            if fails:
                drains.append(Drain(f"gpu-{block}", stop, f"ndforge: {rng.choice(CAUSES)}"))
                use("repair", stop, now := stop + HOUR // 2, count * GPUS)
                noted = Attempt(now + 60, now + 600, 0, 60, now + 2 * HOUR, "done")
                comment = comment and attempts.MARK + attempts.note([noted])
                runs.append(
                    Run(*who, now, now + 2 * HOUR, "COMPLETED", count * GPUS, hosts, comment)
                )
                use("job", now, now := now + 2 * HOUR, count * GPUS)
    censuses, census = {}, Counter(idle=nodes * GPUS)
    for minute in range(start, end, 60):
        census.update(changes.get(minute, {}))
        if not 13.2 < (minute - start) / DAY < 13.6:
            censuses[minute] = census.copy()
    return censuses, Records(runs, drains)
