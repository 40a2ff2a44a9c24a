"""How long a step takes, and what it asks of the fabric."""

from dataclasses import dataclass
from fractions import Fraction
from math import ceil

from ndforge.catalogue import Size
from ndforge.plan import ring
from ndforge.plan.training.layout import TrainingJob

# Enough to keep a pipeline's stages busy four fifths of the time.
_MICRO_BATCHES_PER_STAGE = 4


def nic_rate(size: Size) -> Fraction:
    """Bytes a second that collectives get from one NIC of a size with InfiniBand."""
    return ring.sustained(size.ib_gbps) * (ring.RCCL_SHARE if size.collectives == "RCCL" else 1)


@dataclass(frozen=True, kw_only=True)
class Pace:
    batch_tokens: int | None
    tokens_per_second: Fraction | None  # of each GPU, if measured
    utilisation: Fraction
    comm_share: Fraction

    def micro_batches(self, job: TrainingJob, data_parallel: int) -> int:
        """The micro-batches that each replica runs in a step."""
        if self.batch_tokens is None:
            return _MICRO_BATCHES_PER_STAGE * job.pipeline if job.pipeline > 1 else 1
        return ceil(Fraction(self.batch_tokens, data_parallel * job.micro_batch * job.sequence))

    def batch(self, job: TrainingJob, data_parallel: int) -> int:
        per_replica = self.micro_batches(job, data_parallel) * job.micro_batch * job.sequence
        return per_replica * data_parallel

    def step_seconds(self, job: TrainingJob, size: Size, nodes: int) -> Fraction:
        """The exchange may hide behind the arithmetic, but a step lasts at least as long."""
        traffic = self.bytes_per_nic(job, size, nodes)
        return max(self.compute_seconds(job, size, nodes), traffic and traffic / nic_rate(size))

    def throughput(self, job: TrainingJob, size: Size, nodes: int) -> Fraction:
        return self.batch(job, job.data_parallel(size, nodes)) / self.step_seconds(job, size, nodes)

    def compute_seconds(self, job: TrainingJob, size: Size, nodes: int) -> Fraction:
        ranks = job.data_parallel(size, nodes)
        return self.batch(job, ranks) / (nodes * size.gpus * self._gpu_speed(job, size, ranks))

    def _gpu_speed(self, job: TrainingJob, size: Size, data_parallel: int) -> Fraction:
        """The tokens that one GPU trains on in a second."""
        if self.tokens_per_second:
            return self.tokens_per_second
        model = job.model
        # A forward pass: two operations a weight, and causal attention over half the sequence.
        forward = 2 * model.active_parameters + 2 * model.layers * model.hidden * job.sequence
        passes = 4 if job.recompute else 3
        batches = self.micro_batches(job, data_parallel)
        busy = Fraction(batches, batches + job.pipeline - 1)
        return busy * self.utilisation * size.gpu_tflops * 10**12 / (passes * forward)

    def bytes_per_nic(self, job: TrainingJob, size: Size, nodes: int) -> Fraction:
        """What each NIC sends in a step."""
        domain_nodes = size.rack_nodes or 1
        layout = ring.JobLayout(
            gpus=nodes * size.gpus,
            tensor=job.tensor_parallel,
            pipeline=job.pipeline,
            zero=job.zero,
            micro_batches=self.micro_batches(job, job.data_parallel(size, nodes)),
            domain_gpus=domain_nodes * size.gpus,
            domain_nics=domain_nodes * size.ib_ports,
        )
        return layout.nic_bytes(job.model.parameters * ring.VALUE_BYTES)
