# Made from promhealth's: go test ./internal/lab/telemetry -run Alerts -update
rule_files: [../alerts.yml]
evaluation_interval: 1m
tests:
  - name: grace running out
    interval: 1m
    input_series:
      - {series: 'health_check_grace_limit_seconds{instance="a",health_check_name="etcd"}', values: 180+0x5}
      - {series: 'health_check_grace_left_seconds{instance="a",health_check_name="etcd"}', values: 0 180 120 60 0 180}
      - {series: 'health_check_status{instance="a",health_check_name="etcd",health_check_state="pending"}', values: 1 0 0 0 0 0}
      - {series: 'health_check_status{instance="a",health_check_name="etcd",health_check_state="fail"}', values: 0 0 0 0 1 0}
      - {series: 'health_check_mode_status{instance="a",health_check_name="etcd",health_check_mode_state="enforce"}', values: 1+0x5}
      - {series: 'health_check_grace_limit_seconds{instance="a",health_check_name="observed"}', values: 180+0x5}
      - {series: 'health_check_grace_left_seconds{instance="a",health_check_name="observed"}', values: 10+0x5}
      - {series: 'health_check_mode_status{instance="a",health_check_name="observed",health_check_mode_state="enforce"}', values: 0+0x5}
    alert_rule_test:
      - {alertname: HealthGraceRunningOut, eval_time: 0m}
      - {alertname: HealthGraceRunningOut, eval_time: 2m}
      - alertname: HealthGraceRunningOut
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, health_check_name: etcd}
            exp_annotations: {summary: 'Check etcd on a is failing, with 60s of grace left.'}
      - {alertname: HealthGraceRunningOut, eval_time: 4m}

  - name: observed as failing
    interval: 1m
    input_series:
      - {series: 'health_check_status{instance="a",health_check_name="observed",health_check_state="fail"}', values: 0 1+0x9}
      - {series: 'health_check_mode_status{instance="a",health_check_name="observed",health_check_mode_state="observe"}', values: 1+0x10}
      - {series: 'health_check_status{instance="a",health_check_name="enforced",health_check_state="fail"}', values: 1+0x10}
      - {series: 'health_check_mode_status{instance="a",health_check_name="enforced",health_check_mode_state="observe"}', values: 0+0x10}
    alert_rule_test:
      - {alertname: HealthObservedCheckFailing, eval_time: 5m}
      - alertname: HealthObservedCheckFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, health_check_name: observed, health_check_state: fail}
            exp_annotations: {summary: 'Check observed on a would fail its probe if it were enforced.'}

  - name: flapping
    interval: 1m
    input_series:
      - {series: 'health_check_status{instance="a",health_check_name="flaps",health_check_state="fail"}', values: 1 0 1 0 1 0 1+0x20}
      - {series: 'health_check_status{instance="a",health_check_name="one-outage",health_check_state="pass"}', values: 1 0+0x4 1+0x20}
    alert_rule_test:
      - {alertname: HealthCheckFlapping, eval_time: 5m}
      - alertname: HealthCheckFlapping
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, health_check_name: flaps}
            exp_annotations: {summary: 'Check flaps on a has changed status 6 times in 15 minutes.'}
      - {alertname: HealthCheckFlapping, eval_time: 25m}

  - name: failed while enforced
    interval: 1m
    input_series:
      - {series: 'health_check_status{instance="a",health_check_name="db",health_check_state="fail"}', values: 0 1+0x4 0+0x4}
      - {series: 'health_check_mode_status{instance="a",health_check_name="db",health_check_mode_state="enforce"}', values: 1+0x10}
      - {series: 'health_check_status{instance="a",health_check_name="booting",health_check_state="fail"}', values: 1 1 0+0x8}
      - {series: 'health_check_mode_status{instance="a",health_check_name="booting",health_check_mode_state="enforce"}', values: 1+0x10}
      - {series: 'health_check_status{instance="a",health_check_name="backed-out",health_check_state="fail"}', values: 1+0x10}
      - {series: 'health_check_mode_status{instance="a",health_check_name="backed-out",health_check_mode_state="enforce"}', values: 1 1 0+0x8}
    alert_rule_test:
      - {alertname: HealthCheckFailed, eval_time: 2m}
      - alertname: HealthCheckFailed
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, health_check_name: db, health_check_state: fail}
            exp_annotations: {summary: 'Check db on a has failed, and is enforced.'}
      - {alertname: HealthCheckFailed, eval_time: 6m}

  - name: a warning that lasts
    interval: 1m
    input_series:
      - {series: 'health_check_status{instance="a",health_check_name="shared",health_check_state="warn"}', values: 0 1+0x9}
      - {series: 'health_check_mode_status{instance="a",health_check_name="shared",health_check_mode_state="off"}', values: 0+0x10}
      - {series: 'health_check_status{instance="a",health_check_name="blip",health_check_state="warn"}', values: 0 1 1 0 1+0x6}
      - {series: 'health_check_status{instance="a",health_check_name="switched-off",health_check_state="warn"}', values: 1+0x10}
      - {series: 'health_check_mode_status{instance="a",health_check_name="switched-off",health_check_mode_state="off"}', values: 1+0x10}
    alert_rule_test:
      - {alertname: HealthWarningLasts, eval_time: 5m}
      - alertname: HealthWarningLasts
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, health_check_name: shared, health_check_state: warn}
            exp_annotations: {summary: 'Check shared on a has been warning for five minutes.'}

  - name: a shared outage
    interval: 1m
    input_series:
      - {series: 'health_check_reason{job="shop",instance="a",health_check_name="db",health_check_reason="no evidence of whose fault"}', values: _ 1 stale}
      - {series: 'health_check_reason{job="shop",instance="a",health_check_name="db",health_check_reason="shared outage"}', values: _ _ 1 1 stale}
      - {series: 'health_check_reason{job="shop",instance="b",health_check_name="db",health_check_reason="shared outage"}', values: _ _ 1 1 stale}
      - {series: 'health_check_reason{job="shop",instance="a",health_check_name="cache",health_check_reason="unreachable"}', values: 1+0x5}
    alert_rule_test:
      - {alertname: HealthSharedOutage, eval_time: 1m}
      - alertname: HealthSharedOutage
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: shop, health_check_name: db}
            exp_annotations: {summary: 'Check db fails on 2 replicas of shop, which stay in service.'}
      - {alertname: HealthSharedOutage, eval_time: 4m}

  - name: a restart every seven minutes
    interval: 1m
    input_series:
      - {series: 'health_check_attempts_total{instance="a",health_check_name="loop"}', values: 1+12x6 1+12x6 1+12x6}
      - {series: 'health_check_attempts_total{instance="b",health_check_name="loop"}', values: 1+12x20}
      - {series: 'health_check_attempts_total{instance="b",health_check_name="registered-anew"}', values: 1+12x6 1+12x6 1+12x6}
    alert_rule_test:
      - {alertname: HealthRestarts, eval_time: 13m}
      - alertname: HealthRestarts
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: 'a has restarted 2 times in 30 minutes. If liveness failed, its previous log says why.'}

  - name: loading for ever
    interval: 1m
    input_series:
      - {series: 'health_check_status{instance="a",health_check_name="model",health_check_state="pending"}', values: 1+0x20}
      - {series: 'health_check_mode_status{instance="a",health_check_name="model",health_check_mode_state="enforce"}', values: 1+0x20}
      - {series: 'health_check_status{instance="a",health_check_name="switched-off",health_check_state="pending"}', values: 1+0x20}
      - {series: 'health_check_mode_status{instance="a",health_check_name="switched-off",health_check_mode_state="enforce"}', values: 0+0x20}
    alert_rule_test:
      - {alertname: HealthCheckPending, eval_time: 14m}
      - alertname: HealthCheckPending
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, health_check_name: model, health_check_state: pending}
            exp_annotations: {summary: 'Check model on a has had no result for 15 minutes.'}

  - name: most replicas are slow
    interval: 1m
    input_series:
      - {series: 'health_check_up{job="shop",instance="a",health_check_name="traffic"}', values: 0+0x9}
      - {series: 'health_check_up{job="shop",instance="b",health_check_name="traffic"}', values: 1 1 1 1 0 0 0 1 1 1}
      - {series: 'health_check_up{job="shop",instance="c",health_check_name="traffic"}', values: 1+0x9}
      - {series: 'health_check_reason{job="shop",instance="a",health_check_name="traffic",health_check_reason="slow"}', values: 1+0x9}
      - {series: 'health_check_reason{job="shop",instance="b",health_check_name="traffic",health_check_reason="slow"}', values: _ _ _ _ 1 1 1 stale}
    alert_rule_test:
      - {alertname: HealthSlow, eval_time: 5m}
      - alertname: HealthSlow
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: shop, health_check_name: traffic}
            exp_annotations: {summary: 'Check traffic finds 2 replicas of shop slow, which is most of them. They stay in service.'}
      - {alertname: HealthSlow, eval_time: 7m}

  - name: a replica that rests and returns has one alert
    interval: 1m
    input_series:
      - {series: 'health_check_reason{instance="a",health_check_name="traffic",health_check_reason="requests fail only here"}', values: _ 1 stale 1 stale}
      - {series: 'health_check_reason{instance="a",health_check_name="traffic",health_check_reason="slow only here"}', values: _ _ _ _ _ 1 1 1 1 stale}
      - {series: 'health_check_status{instance="a",health_check_name="traffic",health_check_state="fail"}', values: 0 1 0 1 0 1 1 1 1 0+0x9}
      - {series: 'health_check_mode_status{instance="a",health_check_name="traffic",health_check_mode_state="enforce"}', values: 1+0x20}
      - {series: 'health_check_reason{instance="observed",health_check_name="traffic",health_check_reason="slow only here"}', values: 1+0x20}
      - {series: 'health_check_mode_status{instance="observed",health_check_name="traffic",health_check_mode_state="enforce"}', values: 0+0x20}
    alert_rule_test:
      - {alertname: HealthReplicaOut, eval_time: 0m}
      - alertname: HealthReplicaOut
        eval_time: 2m
        exp_alerts: &out
          - exp_labels: {severity: warning, instance: a, health_check_name: traffic}
            exp_annotations: {summary: 'a has left, since check traffic finds its work worse than that of its peers. Its log names the route.'}
      - {alertname: HealthReplicaOut, eval_time: 6m, exp_alerts: *out}
      - {alertname: HealthCheckFailed, eval_time: 8m}
      - {alertname: HealthCheckFlapping, eval_time: 10m}
      - {alertname: HealthReplicaOut, eval_time: 14m}
    promql_expr_test:
      - expr: count by (health_check_name, health_check_reason) (health_check_reason and ignoring (health_check_reason, health_check_state) health_check_status{health_check_state="fail"} == 1)
        eval_time: 6m
        exp_samples:
          - {labels: '{health_check_name="traffic",health_check_reason="slow only here"}', value: 1}

  - name: a version is held, tries again, and is rolled back
    interval: 1m
    input_series:
      - {series: 'health_check_reason{job="shop",instance="a",health_check_name="rollout",health_check_reason="bad version"}', values: _ 1 1 1 stale _ 1 1 stale}
      - {series: 'health_check_status{job="shop",instance="a",health_check_name="rollout",health_check_state="fail"}', values: 0 1 1 1 0 0 1 1 stale}
      - {series: 'health_check_mode_status{job="shop",instance="a",health_check_name="rollout",health_check_mode_state="enforce"}', values: 1+0x7 stale}
      - {series: 'health_check_reason{job="overruled",instance="b",health_check_name="rollout",health_check_reason="bad version"}', values: 1+0x9}
      - {series: 'health_check_mode_status{job="overruled",instance="b",health_check_name="rollout",health_check_mode_state="enforce"}', values: 0+0x9}
    alert_rule_test:
      - {alertname: HealthBadVersion, eval_time: 0m}
      - alertname: HealthBadVersion
        eval_time: 1m
        exp_alerts: &held
          - exp_labels: {severity: critical, job: shop, health_check_name: rollout}
            exp_annotations: {summary: 'The rollout of shop has stopped, since the new version is worse than the old one. Roll it back.'}
      - {alertname: HealthCheckFailed, eval_time: 3m}
      - {alertname: HealthBadVersion, eval_time: 5m, exp_alerts: *held}
      - {alertname: HealthBadVersion, eval_time: 8m}

  - name: a normal rollout with the longest trial and warm-up fires nothing
    interval: 1m
    input_series:
      - {series: 'health_check_reason{job="shop",instance="a",health_check_name="rollout",health_check_reason="version on trial"}', values: 1+0x5 stale}
      - {series: 'health_check_status{job="shop",instance="a",health_check_name="rollout",health_check_state="warn"}', values: 1+0x5 0+0x14}
      - {series: 'health_check_mode_status{job="shop",instance="a",health_check_name="rollout",health_check_mode_state="enforce"}', values: 1+0x20}
      - {series: 'health_check_reason{job="shop",instance="a",health_check_name="traffic",health_check_reason="warming up"}', values: 1+0x10 stale}
      - {series: 'health_check_status{job="shop",instance="a",health_check_name="traffic",health_check_state="warn"}', values: 1+0x10 0+0x9}
      - {series: 'health_check_mode_status{job="shop",instance="a",health_check_name="traffic",health_check_mode_state="enforce"}', values: 1+0x20}
      - {series: "health_check_reason{job=\"shop\",instance=\"b\",health_check_name=\"rollout\",health_check_reason=\"waiting for its version's trial\"}", values: 1+0x5 stale}
      - {series: 'health_check_status{job="shop",instance="b",health_check_name="rollout",health_check_state="pending"}', values: 1+0x5 0+0x14}
      - {series: 'health_check_mode_status{job="shop",instance="b",health_check_name="rollout",health_check_mode_state="enforce"}', values: 1+0x20}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing"}[20m])
        eval_time: 20m
        exp_samples: []
