rule_files: [../alerts.yml]
evaluation_interval: 1m
tests:
  - name: grace running out
    interval: 1m
    input_series:
      - {series: 'health_check_grace_seconds{instance="a",check="etcd"}', values: 180+0x5}
      - {series: 'health_check_grace_left_seconds{instance="a",check="etcd"}', values: 0 180 120 60 0 180}
      - {series: 'health_check_status{instance="a",check="etcd",status="pending"}', values: 1 0 0 0 0 0}
      - {series: 'health_check_status{instance="a",check="etcd",status="fail"}', values: 0 0 0 0 1 0}
      - {series: 'health_check_mode{instance="a",check="etcd",mode="enforce"}', values: 1+0x5}
      - {series: 'health_check_grace_seconds{instance="a",check="observed"}', values: 180+0x5}
      - {series: 'health_check_grace_left_seconds{instance="a",check="observed"}', values: 10+0x5}
      - {series: 'health_check_mode{instance="a",check="observed",mode="enforce"}', values: 0+0x5}
    alert_rule_test:
      - {alertname: HealthGraceRunningOut, eval_time: 0m}
      - {alertname: HealthGraceRunningOut, eval_time: 2m}
      - alertname: HealthGraceRunningOut
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, check: etcd}
            exp_annotations: {summary: 'Check etcd on a is failing, with 60s of grace left.'}
      - {alertname: HealthGraceRunningOut, eval_time: 4m}

  - name: observed as failing
    interval: 1m
    input_series:
      - {series: 'health_check_status{instance="a",check="observed",status="fail"}', values: 0 1+0x9}
      - {series: 'health_check_mode{instance="a",check="observed",mode="observe"}', values: 1+0x10}
      - {series: 'health_check_status{instance="a",check="enforced",status="fail"}', values: 1+0x10}
      - {series: 'health_check_mode{instance="a",check="enforced",mode="observe"}', values: 0+0x10}
    alert_rule_test:
      - {alertname: HealthObservedCheckFailing, eval_time: 5m}
      - alertname: HealthObservedCheckFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, check: observed, status: fail}
            exp_annotations: {summary: 'Check observed on a would fail its probe if it were enforced.'}

  - name: flapping
    interval: 1m
    input_series:
      - {series: 'health_check_status{instance="a",check="flaps",status="fail"}', values: 1 0 1 0 1 0 1+0x20}
      - {series: 'health_check_status{instance="a",check="one-outage",status="pass"}', values: 1 0+0x4 1+0x20}
    alert_rule_test:
      - {alertname: HealthCheckFlapping, eval_time: 5m}
      - alertname: HealthCheckFlapping
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, check: flaps}
            exp_annotations: {summary: 'Check flaps on a has changed status 6 times in 15 minutes.'}
      - {alertname: HealthCheckFlapping, eval_time: 25m}

  - name: failed while enforced
    interval: 1m
    input_series:
      - {series: 'health_check_status{instance="a",check="db",status="fail"}', values: 0 1+0x4 0+0x4}
      - {series: 'health_check_mode{instance="a",check="db",mode="enforce"}', values: 1+0x10}
      - {series: 'health_check_status{instance="a",check="booting",status="fail"}', values: 1 1 0+0x8}
      - {series: 'health_check_mode{instance="a",check="booting",mode="enforce"}', values: 1+0x10}
      - {series: 'health_check_status{instance="a",check="backed-out",status="fail"}', values: 1+0x10}
      - {series: 'health_check_mode{instance="a",check="backed-out",mode="enforce"}', values: 1 1 0+0x8}
    alert_rule_test:
      - {alertname: HealthCheckFailed, eval_time: 2m}
      - alertname: HealthCheckFailed
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, check: db, status: fail}
            exp_annotations: {summary: 'Check db on a has failed, and is enforced.'}
      - {alertname: HealthCheckFailed, eval_time: 6m}

  - name: a warning that lasts
    interval: 1m
    input_series:
      - {series: 'health_check_status{instance="a",check="shared",status="warn"}', values: 0 1+0x9}
      - {series: 'health_check_mode{instance="a",check="shared",mode="off"}', values: 0+0x10}
      - {series: 'health_check_status{instance="a",check="blip",status="warn"}', values: 0 1 1 0 1+0x6}
      - {series: 'health_check_status{instance="a",check="switched-off",status="warn"}', values: 1+0x10}
      - {series: 'health_check_mode{instance="a",check="switched-off",mode="off"}', values: 1+0x10}
    alert_rule_test:
      - {alertname: HealthWarningLasts, eval_time: 5m}
      - alertname: HealthWarningLasts
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, check: shared, status: warn}
            exp_annotations: {summary: 'Check shared on a has been warning for five minutes.'}

  - name: a shared outage
    interval: 1m
    input_series:
      - {series: 'health_check_reason{job="shop",instance="a",check="db",reason="no evidence of whose fault"}', values: _ 1 stale}
      - {series: 'health_check_reason{job="shop",instance="a",check="db",reason="shared outage"}', values: _ _ 1 1 stale}
      - {series: 'health_check_reason{job="shop",instance="b",check="db",reason="shared outage"}', values: _ _ 1 1 stale}
      - {series: 'health_check_reason{job="shop",instance="a",check="cache",reason="unreachable"}', values: 1+0x5}
    alert_rule_test:
      - {alertname: HealthSharedOutage, eval_time: 1m}
      - alertname: HealthSharedOutage
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, job: shop, check: db}
            exp_annotations: {summary: 'Check db fails on 2 replicas of shop, which stay in service.'}
      - {alertname: HealthSharedOutage, eval_time: 4m}

  - name: a restart every seven minutes
    interval: 1m
    input_series:
      - {series: 'health_check_attempts_total{instance="a",check="loop"}', values: 1+12x6 1+12x6 1+12x6}
      - {series: 'health_check_attempts_total{instance="b",check="loop"}', values: 1+12x20}
      - {series: 'health_check_attempts_total{instance="b",check="registered-anew"}', values: 1+12x6 1+12x6 1+12x6}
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
      - {series: 'health_check_status{instance="a",check="model",status="pending"}', values: 1+0x20}
      - {series: 'health_check_mode{instance="a",check="model",mode="enforce"}', values: 1+0x20}
      - {series: 'health_check_status{instance="a",check="switched-off",status="pending"}', values: 1+0x20}
      - {series: 'health_check_mode{instance="a",check="switched-off",mode="enforce"}', values: 0+0x20}
    alert_rule_test:
      - {alertname: HealthCheckPending, eval_time: 14m}
      - alertname: HealthCheckPending
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, check: model, status: pending}
            exp_annotations: {summary: 'Check model on a has had no result for 15 minutes.'}
