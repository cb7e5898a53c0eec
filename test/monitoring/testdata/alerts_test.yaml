# For `promtool test rules`: the rules as they are shipped, with their real durations.
rule_files: [../../../monitoring/alerts.yaml]
evaluation_interval: 1m
tests:
  - name: one primary stays unready, and a busy fleet's do not
    interval: 1m
    input_series:
      - {series: 'espalier_longest_unready_seconds{job="op", workflow="stuck"}', values: 0+60x20 0}
      - {series: 'espalier_longest_unready_seconds{job="op", workflow="busy"}', values: 300x21}
    alert_rule_test:
      - {eval_time: 15m, alertname: EspalierPrimaryStuck}
      - eval_time: 16m
        alertname: EspalierPrimaryStuck
        exp_alerts:
          - exp_labels: {job: op, workflow: stuck, severity: warning}
            exp_annotations:
              summary: A primary of stuck has been unready for 16m 0s.
              runbook_url: https://github.com/espalier/espalier/blob/main/docs/metrics.md#a-primary-is-stuck
      - {eval_time: 21m, alertname: EspalierPrimaryStuck}

  - name: a repair every five minutes is a fight, and a burst of them is not
    interval: 5m
    input_series:
      - {series: 'espalier_drift_repaired_total{job="op", workflow="app", dependent="Fought"}', values: 1+1x6 7x4}
      - {series: 'espalier_drift_repaired_total{job="op", workflow="app", dependent="Burst"}', values: 1 500x10}
    alert_rule_test:
      - {eval_time: 24m, alertname: EspalierFight}
      - eval_time: 25m
        alertname: EspalierFight
        exp_alerts:
          - exp_labels: {job: op, workflow: app, dependent: Fought, severity: warning}
            exp_annotations:
              summary: The dependent Fought of app is repaired again and again.
              runbook_url: https://github.com/espalier/espalier/blob/main/docs/metrics.md#a-fight
      - {eval_time: 41m, alertname: EspalierFight}

  - name: a rollout stalls or is refused its slots, and one that moves or is on hold does neither
    interval: 1m
    input_series:
      - {series: 'espalier_rollout_primaries{job="op", workflow="a", reason="RolloutStalled"}', values: 2x9 0}
      - {series: 'espalier_rollout_primaries{job="op", workflow="b", reason="SlotRefused"}', values: 1x9 0}
      - {series: 'espalier_rollout_primaries{job="op", workflow="c", reason="HasSlot"}', values: 2x10}
      - {series: 'espalier_rollout_primaries{job="op", workflow="c", reason="WaitingForSlot"}', values: 90x10}
      - {series: 'espalier_rollout_primaries{job="op", workflow="c", reason="OnHold"}', values: 1x10}
    alert_rule_test:
      - {eval_time: 4m, alertname: EspalierRolloutStalled}
      - eval_time: 5m
        alertname: EspalierRolloutStalled
        exp_alerts:
          - exp_labels: {job: op, workflow: a, reason: RolloutStalled, severity: warning}
            exp_annotations:
              summary: The rollout of a is held up by 2 with the reason RolloutStalled.
              runbook_url: https://github.com/espalier/espalier/blob/main/docs/metrics.md#a-rollout-has-stalled
          - exp_labels: {job: op, workflow: b, reason: SlotRefused, severity: warning}
            exp_annotations:
              summary: The rollout of b is held up by 1 with the reason SlotRefused.
              runbook_url: https://github.com/espalier/espalier/blob/main/docs/metrics.md#a-rollout-has-stalled
      - {eval_time: 10m, alertname: EspalierRolloutStalled}

  - name: a queue grows or stays full, and others drain, are short, or are not Espalier's
    interval: 1m
    input_series:
      - {series: 'workqueue_depth{job="op", controller="growing"}', values: 0+20x20 0}
      - {series: 'workqueue_depth{job="op", controller="full"}', values: 500x20 0}
      - {series: 'workqueue_depth{job="op", controller="draining"}', values: 0x4 9000-300x16}
      - {series: 'workqueue_depth{job="op", controller="short"}', values: 10x21}
      - {series: 'workqueue_depth{job="op", controller="foreign"}', values: 0+20x21}
      - {series: 'espalier_concurrency_limit{job="op", controller="growing"}', values: 4x21}
      - {series: 'espalier_concurrency_limit{job="op", controller="full"}', values: 4x21}
      - {series: 'espalier_concurrency_limit{job="op", controller="draining"}', values: 4x21}
      - {series: 'espalier_concurrency_limit{job="op", controller="short"}', values: 4x21}
    alert_rule_test:
      - {eval_time: 14m, alertname: EspalierQueueGrowing}
      - eval_time: 15m
        alertname: EspalierQueueGrowing
        exp_alerts:
          - exp_labels: {job: op, controller: growing, severity: warning}
            exp_annotations:
              summary: The queue of growing has 300 primaries, and is not draining.
              runbook_url: https://github.com/espalier/espalier/blob/main/docs/metrics.md#the-queue-grows
          - exp_labels: {job: op, controller: full, severity: warning}
            exp_annotations:
              summary: The queue of full has 500 primaries, and is not draining.
              runbook_url: https://github.com/espalier/espalier/blob/main/docs/metrics.md#the-queue-grows
      - {eval_time: 21m, alertname: EspalierQueueGrowing}
