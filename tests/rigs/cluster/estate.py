"""The rehearsal's machines, brought to life: each runs real sshd, sudo, munge and Slurm.

They follow what the rehearsal's Azure does to them, and boot from the custom data that it holds.
"""

import contextlib
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from ndforge_components import Cluster
from node.fakes import FakeImds, serving
from operate.deployed import Deployed
from rigs.cluster import rig
from rigs.cluster.namespaces import GATEWAY, GUEST_FILES
from rigs.cluster.rig import Node, until
from support.builders import spec
from support.mocks import Deployment

ADMIN = "azureuser"
DRIVER = "580.65.06"


class Estate(Deployed):
    """`head`, `nodes` (oldest first) and `machines` (by host name) are `rig.Node`s.

    `before_boot(machine)` may be replaced, to give a new or rebooting machine a fault.
    """

    extras = rig.UNRECORDED

    def __init__(self, folder, stack, keys):
        self.folder, self._stack = folder, stack
        self.home = folder / "home"
        self.home.mkdir()
        self.key = folder / "id_ed25519"
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", self.key], check=True)
        public = self.key.with_suffix(".pub").read_text().strip()
        slurm = {"slurmVersion": rig.slurm_version()} | self.extras
        slurm = {} if keys.get("scheduler") == "none" else slurm
        self.admin = {"name": ADMIN, "sshPublicKey": public, "uid": 20_000}
        defaults = {
            "sshPublicKey": str(self.key.with_suffix(".pub")),
            "home": "none",  # the rig mounts one folder there on all machines
            "users": [self.admin],
            "containers": False,
            "gate": {"bootWaitSeconds": 1},
        }
        self.machines, self._guests = {}, {}
        self.before_boot = lambda machine: None
        stack.callback(self._follow, [])
        super().__init__(folder, stack, defaults | slurm | keys, self._follow)
        self.cloud.compute.boots_machines = True
        self.cloud.compute.run_script = self._run_command
        self.deploy()

    def _run_command(self, name, script):
        done = self.machines[name].run(script)
        return done.returncode, done.stderr

    def deploy(self):
        """The rehearsal keeps no protected settings, so the extension's script is kept here."""
        self.extension_scripts = self.todays_extension_scripts()
        self.up()

    def todays_extension_scripts(self, **keys):
        wanted = spec(**self.keys | {"preflight": "off"} | keys)
        return rig.extension_scripts(Deployment().run(lambda: Cluster("cluster", wanted)))

    @property
    def head(self):
        return self.machines["lab-dev-head"]

    @property
    def nodes(self):
        return [machine for machine in self.machines.values() if machine is not self.head]

    @property
    def environment(self):
        return super().environment | {"NDFORGE_SSH_KEY": str(self.key)}

    def shell(self, script, cwd=None):
        """A line on the operator's machine, with `ndforge` as a process of its own."""
        variables = os.environ | self.environment
        path = os.pathsep.join([os.path.dirname(sys.executable), variables["PATH"]])  # noqa: PTH120
        return subprocess.run(
            ["bash", "-c", script],
            cwd=cwd or self.root,
            env=variables | {"PATH": path},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )

    def sh(self, script):
        """As the admin on the head."""
        return self.head.sh(script, ADMIN)

    def slurm(self, node, field="StateComplete"):
        return self.sh(f"sinfo --noheader --nodes {node.name} --Format {field}:")

    def drain_reason(self, node):
        return self.slurm(node, "Reason") if "drain" in self.slurm(node) else None

    def start_job(self, *nodes):
        """One that sleeps on these. Gives its id once it runs."""
        names = ",".join(node.name for node in nodes)
        job = self.sh(f"sbatch --parsable --mem=0 -w {names} -o /dev/null --wrap 'sleep 3600'")
        until(lambda: self.sh(f"squeue -h -j {job} -o '%T %r'") == "RUNNING None")
        return job

    def cancel_jobs(self):
        self.sh(f"scancel --user {ADMIN}")
        until(lambda: not self.sh("squeue --noheader"))

    def logs(self):
        tails = "tail -n 25 /var/log/{ssh,slurm*,ndforge*}.log"
        running = (each for each in self.machines.values() if each.is_on)
        return "\n".join(f"--- {each.name}\n{each.run(tails).stdout}" for each in running)

    def _follow(self, guests):
        now = {guest.name: guest for guest in guests}
        for name, before in self._guests.items():
            after = now.get(name)
            if after is None or _life(after) != _life(before):
                self.machines[name].power_off()
            if after is None:
                del self.machines[name]
        starting = []
        for name, guest in now.items():
            before = self._guests.get(name)
            if before is None or before.disk != guest.disk:
                self.machines[name] = Node(
                    self.folder / guest.disk / name, self.home, guest.address
                )
            if guest.power == "running" and not self.machines[name].is_on:
                starting.append(guest)
        self._guests = now
        for guest in starting:
            self._power_on(guest)
        with ThreadPoolExecutor() as pool:
            list(pool.map(self._boot, starting))

    def _power_on(self, guest):
        machine = self.machines[guest.name]
        machine.power_on()
        machine.sh("mount -t tmpfs -o mode=755 tmpfs /sys/module")
        if not machine.path("/rig").exists():
            self._image(machine, guest)
        if guest.instance_id:
            machine.write("/sys/module/nvidia/version", f"{DRIVER}\n")
        self.before_boot(machine)

    def _image(self, machine, guest):
        """What the image, and cloud-init's own modules, would bring."""
        script = self.extension_scripts["node" if guest.instance_id else "head"]
        rig.install(machine, guest.custom_data, script)
        key = "/etc/ssh/ssh_host_ed25519_key"
        machine.sh(f"rm -f /etc/ssh/ssh_host_*; ssh-keygen -qt ed25519 -N '' -f {key}")
        machine.write("/etc/sudoers.d/90-admin", f"{ADMIN} ALL=(ALL) NOPASSWD:ALL\n", 0o440)
        if guest.instance_id:
            machine.imds = self._stack.enter_context(serving(FakeImds(GATEWAY)))
            machine.write("/rig/imds", machine.imds.url)
            machine.write(
                "/rig/outputs/nvidia-smi --query-compute-apps=pid --format=csv,noheader", ""
            )
            tests = machine.path("/opt/nccl-tests/build")
            tests.mkdir(parents=True)
            shutil.copy(GUEST_FILES / "all_reduce_perf", tests)

    def _boot(self, guest):
        machine = self.machines[guest.name]
        if guest.instance_id:
            machine.boot()
            machine.run_gate()
        else:
            machine.sh("ndforge-node setup")
        machine.sh("systemctl start ssh")


def _life(guest):
    """What lasts while a machine stays up."""
    return guest.vm_id, guest.power == "running", guest.disk, guest.boots


@contextlib.contextmanager
def running(kind=Estate, **keys):
    """`with running(nodes=3) as lab: lab.ndforge("status")`. Keys are those of a stack's config."""
    with rig.grounds("sshd", "ssh", "sudo") as (folder, stack):
        yield kind(folder, stack, keys)
