"""The repair loop's VM: its extension, with real systemd and pip, on another release of Python."""

from ndforge.machine.extension import text_of
from ndforge.machine.repair_settings import public_key
from ndforge_components import Cluster
from rigs.boot import image
from rigs.boot.machine import Machine
from rigs.cluster.rig import extension_scripts
from support.builders import spec
from support.mocks import MUNGE_KEY, Deployment


def test_the_loop_starts_with_no_way_in_and_tells_that_it_cannot_see_azure(tmp_path):
    wanted = spec(
        preflight="off",
        autoRepair="reboot",
        environment={"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": "/srv/wheels", "ROOM": "a `b`; c"},
        notifyCommand='echo "$ROOM $NDFORGE_NOTIFY_MESSAGE" >>/root/notify.log',
    )
    script = extension_scripts(Deployment().run(lambda: Cluster("c", wanted)))["repair"]
    (files := tmp_path / "files").mkdir()
    (files / "extension.sh").write_bytes(text_of(script))
    machine = Machine(tmp_path, image.require(), b"", name="lab-dev-repair", files=files)
    seen = machine.boot("repair_loop")
    assert seen["told"][0].startswith("a `b`; c cluster: it does nothing for now: no whole reply")
    assert (seen["service"], seen["sshd"]) == (["running", "enabled", "0"], ["inactive", "masked"])
    assert (seen["modes"], seen["key"]) == (["600", "600"], public_key(MUNGE_KEY))
