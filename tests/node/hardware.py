"""A healthy ND96isr_H100_v5, as its files and tools show it. All of it is synthetic."""

from xml.etree import ElementTree

TOPOLOGY_FILE = "/opt/microsoft/ndv5-topo.xml"
GPUS = [f"{domain:04x}:00:00.0" for domain in (1, 2, 3, 8, 9, 10, 11, 12)]
ADAPTERS = [f"{0x101 + index:04x}:00:00.0" for index in range(8)]
COUNTERS = (
    "link_downed",
    "link_error_recovery",
    "symbol_error",
    "port_rcv_errors",
    "port_xmit_discards",
    "port_xmit_data",
    "port_rcv_data",
)
REASON = "clocks_event_reasons/clocks_event_reason_"
LINK = "pci/pci_gpu_link_info"
HEALTHY_GPU = {
    "product_name": "NVIDIA H100 80GB HBM3",
    "mig_mode/current_mig": "Disabled",
    "gpu_recovery_action": "None",
    f"{LINK}/pcie_gen/max_link_gen": "5",
    f"{LINK}/pcie_gen/current_link_gen": "5",
    f"{LINK}/link_widths/max_link_width": "16x",
    f"{LINK}/link_widths/current_link_width": "16x",
    f"{REASON}gpu_idle": "Not Active",
    f"{REASON}sw_power_cap": "Active",
    f"{REASON}hw_slowdown": "Not Active",
    "ecc_errors/volatile/sram_uncorrectable_parity": "0",
    "ecc_errors/volatile/dram_uncorrectable": "0",
    "remapped_rows/remapped_row_unc": "0",
    "remapped_rows/remapped_row_pending": "No",
    "remapped_rows/remapped_row_failure": "No",
    "fabric/state": "Completed",
    "fabric/status": "Success",
    "fabric/cliqueId": "0",
    "fabric/clusterUuid": "00000000-0000-0000-0000-000000000000",
    "fabric/health/summary": "Healthy",
}


def nvidia_xml(first=None, every=None, addresses=GPUS):
    """`first` changes fields of the first GPU and `every` of all; None leaves a field out."""
    root = ElementTree.Element("nvidia_smi_log")
    for address in addresses:
        gpu = ElementTree.SubElement(root, "gpu", id=f"0000{address.upper()}")
        own = (first or {}) if address == addresses[0] else {}
        for path, value in (HEALTHY_GPU | (every or {}) | own).items():
            element = gpu
            for tag in path.split("/") if value is not None else ():
                found = element.find(tag)
                element = ElementTree.SubElement(element, tag) if found is None else found
            element.text = value
    return ElementTree.tostring(root, encoding="unicode")


def nvlink_status(gpus=8, links=18):
    lines = "".join(f"\t Link {link}: 26.562 GB/s\n" for link in range(links))
    return "".join(
        f"GPU {gpu}: NVIDIA H100 80GB HBM3 (UUID: GPU-{gpu})\n{lines}" for gpu in range(gpus)
    )


def h100_tools():
    return {
        ("nvidia-smi", "-q", "-x"): nvidia_xml(),
        ("nvidia-smi", "nvlink", "-s"): nvlink_status(),
        ("systemctl", "is-active", "nvidia-fabricmanager"): "active\n",
    }


def kfd_files(addresses):
    """AMD GPUs as their driver lists them, after two CPUs. XGMI links each to all others."""
    folder = "/sys/class/kfd/kfd/topology/nodes"
    files = {f"{folder}/{cpu}/properties": "cpu_cores_count 48\nsimd_count 0" for cpu in (0, 1)}
    for gpu, address in enumerate(addresses):
        node = f"{folder}/{gpu + 2}"
        files[f"{node}/properties"] = (
            f"simd_count 1216\nlocation_id 0\ndomain {int(address[:4], 16)}"
        )
        files[f"{node}/io_links/0/properties"] = "type 2\nnode_to 0"
        peers = [n for n in range(len(addresses)) if n != gpu]
        for number, peer in enumerate(peers, 1):
            files[f"{node}/io_links/{number}/properties"] = f"type 11\nnode_to {peer + 2}"
    return files


def port_folder(index):
    return f"/sys/class/infiniband/mlx5_ib{index}/ports/1"


def gpu_metrics(busy=97, celsius=61):
    """For the query of `monitoring.gpus`."""
    cells = f"{busy}, 40, 70000, 81559, 612.50, {celsius}, 1980, 0, 0"
    return "".join(f"{index}, 0000{gpu.upper()}, {cells}\n" for index, gpu in enumerate(GPUS))


def write_h100(root):
    files = {
        "/sys/module/nvidia_peermem/version": "580.0",
        "/etc/nccl.conf": f"NCCL_TOPO_FILE={TOPOLOGY_FILE}",
        "/sys/class/infiniband/mlx5_an0/ports/1/link_layer": "Ethernet",
        "/sys/class/infiniband/mlx5_an0/ports/1/state": "4: ACTIVE",
        "/sys/class/infiniband/mlx5_an0/ports/1/phys_state": "5: LinkUp",
        "/sys/class/infiniband/mlx5_an0/ports/1/rate": "100 Gb/sec (4X EDR)",
        "/sys/class/infiniband/mlx5_an0/ports/1/counters/link_downed": 0,
    }
    placed = ["", ""]
    for index, (gpu, adapter) in enumerate(zip(GPUS, ADAPTERS, strict=True)):
        for address, vendor, kind in [(gpu, "0x10de", "0x030200"), (adapter, "0x15b3", "0x020700")]:
            device = {"vendor": vendor, "class": kind, "numa_node": index // 4}
            files |= {
                f"/sys/bus/pci/devices/{address}/{name}": text for name, text in device.items()
            }
            placed[index // 4] += f'<pci busid="{address}" class="{kind}"/>'
        port = {
            "link_layer": "InfiniBand",
            "state": "4: ACTIVE",
            "phys_state": "5: LinkUp",
            "rate": "400 Gb/sec (4X NDR)",
            "pkeys/0": "0x8011",
            "pkeys/1": "0x7fff",
        } | {f"counters/{name}": 0 for name in COUNTERS}
        files |= {f"{port_folder(index)}/{name}": text for name, text in port.items()}
        for name in ("fw_ver", "board_id", "hca_type"):
            for each in (f"mlx5_ib{index}", "mlx5_an0"):
                files[f"/sys/class/infiniband/{each}/{name}"] = "made-up"
        files[f"/sys/class/infiniband/mlx5_ib{index}/device/uevent"] = f"PCI_SLOT_NAME={adapter}"
    cpus = (
        f'<cpu numaid="{node}"><pci busid="ffff:ff:0{node}.0" class="0x060400">{below}</pci></cpu>'
        for node, below in enumerate(placed)
    )
    files[TOPOLOGY_FILE] = f"<system>{''.join(cpus)}</system>"
    for path, text in files.items():
        file = root / path.lstrip("/")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"{text}\n")
