"""Lets a test see which steps ran, and hold a trainer inside step 15 as a slow batch would."""

import os
import time
from pathlib import Path


def pace(step):
    if os.environ["RANK"] == "0":
        print(f"\nrunning step {step}.", flush=True)
    while step == 15 and Path("hold").exists():
        time.sleep(0.05)
    if step == 15 and os.environ["RANK"] == "1" and Path("hang").exists():
        Path("hang").unlink()
        time.sleep(3600)
