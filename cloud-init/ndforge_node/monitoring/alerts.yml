groups:
  - name: ndforge
    rules:
      # A twentieth may be spares, and a cluster with a repair loop may keep one.
      - alert: IdleNodes
        expr: >-
          sum(ndforge_idle_nodes) > sum(ndforge_nodes) / 20
          and (sum(ndforge_idle_nodes) > (count(ndforge_repair_at_work) or vector(0))
            or sum(ndforge_idle_nodes) == sum(ndforge_nodes))
        for: 1h
        annotations:
          summary: >-
            {{ $value }} of the nodes have been idle for over an hour.
            {{- with query "sum(sum_over_time(ndforge_idle_usd_per_hour[1d:1m])) / 60" }}
            Idle nodes have cost ${{ . | first | value | printf "%.0f" }} in the last 24 hours.
            {{- end }}

      - alert: JobLeavesGpusIdle
        expr: avg by (slurm_job, user) (ndforge_gpu_busy_ratio{slurm_job!=""}) < 0.05
        for: 30m
        annotations:
          summary: >-
            Job {{ $labels.slurm_job }} of {{ $labels.user }} holds GPUs, and has hardly used them
            for 30 minutes.

      # All ranks of a job keep one pace, so a slow node shows in its clock and not in its load.
      - alert: SlowNode
        expr: >-
          min by (slurm_job, node) (ndforge_gpu_clock_hertz{slurm_job!=""} and ndforge_gpu_busy_ratio > 0.5)
          / on (slurm_job) group_left
          quantile by (slurm_job) (0.6, ndforge_gpu_clock_hertz{slurm_job!=""} and ndforge_gpu_busy_ratio > 0.5)
          < 0.8
        for: 15m
        annotations:
          summary: >-
            A GPU of {{ $labels.node }} runs at {{ $value | humanizePercentage }} of the clock of its
            peers in job {{ $labels.slurm_job }}.

      - alert: GateFailed
        expr: max by (node) (ndforge_gate_status{status="fail"}) == 1
        for: 15m
        annotations:
          summary: "{{ $labels.node }} has failed its gate for 15 minutes."

      - alert: GateStale
        expr: >-
          max by (node) (ndforge_node_answers)
          unless on (node) (time() - ndforge_gate_timestamp_seconds < 600)
        for: 30m
        annotations:
          summary: "{{ $labels.node }} has had no recent verdict of its gate for 30 minutes."

      - alert: NoStoredSave
        expr: time() - max by (slurm_job, user) (ndforge_job_saved_timestamp_seconds) > 3 * 3600
        annotations:
          summary: >-
            Job {{ $labels.slurm_job }} of {{ $labels.user }} has stored no save for over 3 hours.

      - alert: DiskFilling
        expr: >-
          max by (node, mountpoint) (node_filesystem_avail_bytes / node_filesystem_size_bytes < 0.05
            or node_filesystem_avail_bytes / node_filesystem_size_bytes < 0.25
            and predict_linear(node_filesystem_avail_bytes[1h], 4 * 3600) < 0)
        for: 15m
        annotations:
          summary: >-
            {{ $labels.mountpoint }} on {{ $labels.node }} is filling up, with
            {{ $value | humanizePercentage }} left.

      - alert: RepairNeedsAPerson
        expr: max by (subject) (ndforge_repair_needs_a_person)
        annotations:
          summary: >-
            {{ if eq $labels.subject "cluster" }}The breaker of the repair loop has tripped.
            {{- else }}The repair loop can do no more for {{ $labels.subject }}.{{ end }}

      - alert: RepairLoopSilent
        expr: time() - max(ndforge_repair_report_timestamp_seconds) > 600
        for: 20m
        annotations:
          summary: The repair loop has stopped reporting, so no node may be repaired.

      - alert: SlurmDown
        expr: max(ndforge_slurm_up) == 0
        for: 10m
        annotations:
          summary: The controller of Slurm has not answered for 10 minutes.
