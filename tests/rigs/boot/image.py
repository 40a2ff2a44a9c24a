"""Build the guest's Debian image, once for each recipe. Run it as root, with a network."""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

RELEASE, PYTHON = "trixie", "3.13"
WHEELS = Path(__file__).parents[3] / "src/ndforge/machine/repair-requirements.txt"
PACKAGES = (
    *("systemd", "systemd-sysv", "udev", "dbus", "kmod", "iproute2", "python3", "cloud-init"),
    *("mdadm", "xfsprogs", "e2fsprogs", "linux-image-cloud-amd64", "tiny-initramfs"),
    *("slurmctld", "slurmd", "slurm-client", "munge", "nfs-kernel-server", "openssh-server"),
    *("curl", "sudo", "python3-pip"),
)
# Only the cluster's boots need these, and they start them.
DISABLED = ("slurm*", "munge*", "nfs*", "rpcbind*", "ssh*")
# Nobody logs in at a console, and there is no LVM to scrub.
MASKED = ("getty.target", "systemd-logind.service", "e2scrub_reap.service")
ENABLED = {
    "rig-hardware.service": "sysinit.target",
    "rig-imds.service": "multi-user.target",
    "rig-scenario.service": "cloud-init.target",
    "sku-customizations.service": "cloud-init.target",
}
TOOLS = ("qemu-system-x86_64", "qemu-img", "genisoimage", "mkfs.ext4")
OVERLAY = Path(__file__).with_name("overlay")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ndforge" / "boot"
MEMORY_DISK = Path("/dev/shm")


def location():
    """The recipe is this file, the wheels and the overlay."""
    recipe = hashlib.sha256(Path(__file__).read_bytes() + WHEELS.read_bytes())
    for file in sorted(path for path in OVERLAY.rglob("*") if path.is_file()):
        recipe.update(bytes(file.relative_to(OVERLAY)) + file.read_bytes())
    return CACHE / recipe.hexdigest()[:16]


def debian_mirror():
    query = ["apt-get", "indextargets", "--format", "$(REPO_URI)", "Label: Debian"]
    mirrors = subprocess.run(query, capture_output=True, text=True, check=True).stdout.split()
    return mirrors[0] if mirrors else sys.exit("apt knows no Debian mirror: run apt-get update")


def roomy_folder():
    """Unpacking is several times faster in memory, if there is room and programs may run."""
    if MEMORY_DISK.is_dir():
        disk = os.statvfs(MEMORY_DISK)
        if disk.f_bavail * disk.f_frsize > 2 << 30 and not disk.f_flag & os.ST_NOEXEC:
            return MEMORY_DISK
    return None


def install(root):
    options = ["--mode=root", "--variant=apt", f"--include={','.join(PACKAGES)}"]
    # The kernel's package builds the initramfs as it is installed.
    settings = shlex.quote(str(OVERLAY / "etc/tiny-initramfs"))
    options.append(f"--essential-hook=copy-in {settings} /etc")
    source = f"deb {debian_mirror()} {RELEASE} main"
    subprocess.run(["mmdebstrap", *options, RELEASE, root, source], check=True)


def pack(root, folder):
    shutil.copytree(OVERLAY, root, dirs_exist_ok=True)
    for pattern in DISABLED:
        for link in root.glob(f"etc/systemd/system/*.wants/{pattern}"):
            link.unlink()
    for unit in MASKED:
        (root / "etc/systemd/system" / unit).symlink_to("/dev/null")
    for unit, target in ENABLED.items():
        wants = root / f"etc/systemd/system/{target}.wants"
        wants.mkdir(exist_ok=True)
        (wants / unit).symlink_to(f"../{unit}")
    for copied_from_the_host in ("machine-id", "resolv.conf", "hostname", "apt/sources.list"):
        (root / "etc" / copied_from_the_host).write_text("")
    for name in ("vmlinuz", "initrd.img"):
        shutil.copy(next(root.glob(f"boot/{name}-*")), folder / name)
    # For the repair loop's VM, in place of a package index.
    download = ["download", "--quiet", "--no-deps", "--only-binary=:all:", "-r", WHEELS]
    platforms = [f"--platform=manylinux{each}_x86_64" for each in ("2014", "_2_28", "_2_34")]
    target = [f"--python-version={PYTHON}", *platforms, "--dest", root / "srv/wheels"]
    subprocess.run([sys.executable, "-m", "pip", *download, *target], check=True)
    subprocess.run(["mkfs.ext4", "-q", "-F", "-d", root, folder / "os.raw", "2G"], check=True)


def require():
    """For the tests: the image's folder."""
    from support.outside import missing_rig

    if absent := [tool for tool in TOOLS if not shutil.which(tool)]:
        missing_rig(f"not installed: {', '.join(absent)}")
    if not location().exists():
        missing_rig("there is no boot image: run `make test-boot` as root, with mmdebstrap")
    return location()


def main():
    if location().exists():
        return
    if os.geteuid() != 0 or not shutil.which("mmdebstrap"):
        print("the boot image is not built: that needs root and mmdebstrap", file=sys.stderr)
        return
    CACHE.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(dir=roomy_folder()) as work,
        tempfile.TemporaryDirectory(dir=CACHE) as drafts,
    ):
        root, draft = Path(work, "root"), Path(drafts, "image")
        draft.mkdir()
        install(root)
        pack(root, draft)
        draft.rename(location())


if __name__ == "__main__":
    main()
