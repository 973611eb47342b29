# For `dagster dev` in this checkout. `personascope run` and `ui` write the same to results/dagster/.
telemetry:
  enabled: false
concurrency:
  runs:
    max_concurrent_runs: 4
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
