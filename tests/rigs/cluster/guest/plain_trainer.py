"""Names its saves in `latest`. Each rank's state depends on all ranks' at every step."""

import argparse
import hashlib
import os
import signal
import time
from multiprocessing.connection import Client, Listener
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int)
parser.add_argument("--save-every", type=int)
parser.add_argument("--crash-at", type=int)
parser.add_argument("--hang-at", type=int)
parser.add_argument("--deaf", action="store_true")
parser.add_argument("--forget", action="store_true", help="never resume")
args = parser.parse_args()
RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
ROOT = Path(os.environ["CHECKPOINT_DIR"])

signals = []
if not args.deaf:
    signal.signal(signal.SIGUSR1, lambda *_: signals.append(time.time()))


def connect():
    address = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
    if RANK == 0:
        listener = Listener(address, backlog=RANKS)
        return [listener.accept() for _ in range(RANKS - 1)]
    while True:
        try:
            return [Client(address)]
        except ConnectionRefusedError:
            time.sleep(0.1)


def gather(value):
    if RANK:
        peers[0].send(value)
        return peers[0].recv()
    values = sorted([value, *(peer.recv() for peer in peers)])
    for peer in peers:
        peer.send(values)
    return values


def report(message):
    if RANK == 0:
        print(message, flush=True)


peers = connect()
step, state = 0, f"rank {RANK}"
if (folder := os.environ["RESUME_FROM"]) and not args.forget:
    text, state = Path(folder, f"rank-{RANK}").read_text().split()
    step = int(text)
report(f"starting at step {step}")
while step < args.steps:
    time.sleep(0.05)
    state = hashlib.sha256(repr([RANK, gather(state)]).encode()).hexdigest()
    step += 1
    if step == args.crash_at:
        raise SystemExit("crashed")
    if step == args.hang_at and RANK == 0:
        time.sleep(3600)
    # Only when every rank has heard, which is what is under test.
    stop = all(heard := gather(signals[:1]))
    if stop or step % args.save_every == 0 or step == args.steps:
        (ROOT / f"step-{step}").mkdir(exist_ok=True)
        (ROOT / f"step-{step}/rank-{RANK}").write_text(f"{step} {state}")
        gather(0)
        if os.environ["LOCAL_RANK"] == "0":
            (ROOT / "latest").write_text(f"step-{step}")
        report(f"saved step {step}")
    if stop:
        report(f"the last rank was signalled at {heard[-1][0]}")
        break
else:
    report(f"result {state[:16]} at step {step}")
