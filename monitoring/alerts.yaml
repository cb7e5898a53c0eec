# Prometheus alert rules for any operator that is built on Espalier. docs/metrics.md explains them.
# Write each duration in minutes, as "5m" or "5 * 60": test/monitoring turns those into seconds.
groups:
  - name: espalier
    rules:
      - alert: EspalierPrimaryStuck
        expr: max by (namespace, job, workflow) (espalier_longest_unready_seconds) > 15 * 60
        labels:
          severity: warning
        annotations:
          summary: A primary of {{ $labels.workflow }} has been unready for {{ $value | humanizeDuration }}.
          runbook_url: https://github.com/espalier/espalier/blob/main/docs/metrics.md#a-primary-is-stuck

      # One repair stays in the window for half the time that the alert waits.
      - alert: EspalierFight
        expr: sum by (namespace, job, workflow, dependent) (increase(espalier_drift_repaired_total[10m])) > 0
        for: 20m
        labels:
          severity: warning
        annotations:
          summary: The dependent {{ $labels.dependent }} of {{ $labels.workflow }} is repaired again and again.
          runbook_url: https://github.com/espalier/espalier/blob/main/docs/metrics.md#a-fight

      - alert: EspalierRolloutStalled
        expr: sum by (namespace, job, workflow, reason) (espalier_rollout_primaries{reason=~"RolloutStalled|SlotRefused"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The rollout of {{ $labels.workflow }} is held up by {{ $value }} with the reason {{ $labels.reason }}.
          runbook_url: https://github.com/espalier/espalier/blob/main/docs/metrics.md#a-rollout-has-stalled

      # A queue holds each primary once, so one that is overloaded ends up level. That counts too.
      # The last line leaves out the controllers that Espalier does not schedule.
      - alert: EspalierQueueGrowing
        expr: |
          workqueue_depth > 10
            and workqueue_depth > 0.9 * workqueue_depth offset 5m
            and on (job, instance, controller) espalier_concurrency_limit
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The queue of {{ $labels.controller }} has {{ $value }} primaries, and is not draining.
          runbook_url: https://github.com/espalier/espalier/blob/main/docs/metrics.md#the-queue-grows
