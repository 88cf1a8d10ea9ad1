groups:
  - name: health
    rules:
      # Every replica stays ready through it, so no probe shows it.
      - alert: HealthSharedOutage
        expr: count by (cluster, namespace, job, check) (health_check_reason{reason=~"shared outage|too few peers could take over|no evidence of whose fault"} == 1)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: 'Check {{ $labels.check }} fails on {{ $value }} replicas of {{ $labels.job }}, which stay in service.'

      # A restart resets the counters of all checks together. A scrape may miss the seconds of failing liveness.
      - alert: HealthRestarts
        expr: min without (check) (resets(health_check_attempts_total{check!=""}[30m])) >= 2
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.instance }} has restarted {{ $value }} times in 30 minutes. If liveness failed, its previous log says why.'

      - alert: HealthCheckPending
        expr: |
          health_check_status{status="pending"} == 1
          and ignoring (status, mode) health_check_mode{mode="enforce"} == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'Check {{ $labels.check }} on {{ $labels.instance }} has had no result for 15 minutes.'

      # "for" outlasts the usual wait for a dependency at boot.
      - alert: HealthCheckFailed
        expr: |
          health_check_status{status="fail"} == 1
          and ignoring (status, mode) health_check_mode{mode="enforce"} == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: 'Check {{ $labels.check }} on {{ $labels.instance }} has failed, and is enforced.'

      - alert: HealthWarningLasts
        expr: |
          health_check_status{status="warn"} == 1
          unless ignoring (status, mode) health_check_mode{mode="off"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'Check {{ $labels.check }} on {{ $labels.instance }} has been warning for five minutes.'

      # No "for": a window is often only a few scrapes long.
      - alert: HealthGraceRunningOut
        expr: |
          health_check_grace_left_seconds < health_check_grace_seconds / 2
          unless ignoring (status) health_check_status{status="fail"} == 1
          unless ignoring (status) health_check_status{status="pending"} == 1
          and ignoring (mode) health_check_mode{mode="enforce"} == 1
        labels:
          severity: warning
        annotations:
          summary: 'Check {{ $labels.check }} on {{ $labels.instance }} is failing, with {{ $value | printf "%.0f" }}s of grace left.'

      - alert: HealthObservedCheckFailing
        expr: |
          health_check_status{status="fail"} == 1
          and ignoring (status, mode) health_check_mode{mode="observe"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'Check {{ $labels.check }} on {{ $labels.instance }} would fail its probe if it were enforced.'

      - alert: HealthCheckFlapping
        expr: max without (status) (changes(health_check_status{check!=""}[15m])) >= 6
        labels:
          severity: warning
        annotations:
          summary: 'Check {{ $labels.check }} on {{ $labels.instance }} has changed status {{ $value }} times in 15 minutes.'
