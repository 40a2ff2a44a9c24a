"""For the released code alone: deploy a cluster with the given keys to the rehearsal's Azure.

It leaves azure.json in the folder, and prints the scripts of the Custom Script extensions.
"""

import contextlib
import json
import sys
from pathlib import Path

from builders import spec
from mocks import Deployment

from ndforge_components import Cluster
from operate.deployed import Deployed

folder, keys = Path(sys.argv[1]), json.loads(sys.argv[2])
with contextlib.ExitStack() as stack:
    Deployed(folder, stack, keys).up()

declared = Deployment().run(lambda: Cluster("cluster", spec(**keys, preflight="off")))
script = declared.one("VirtualMachineExtension").inputs["protectedSettings"]["script"]
print(json.dumps({"head": script, "node": script}))
