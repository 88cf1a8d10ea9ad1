groups:
  - name: health
    rules:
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

      # A shared outage is such a warning: every replica stays ready through it.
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
          unless ignoring (mode) health_check_mode{mode="enforce"} == 0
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
        expr: max without (status) (changes(health_check_status[15m])) >= 6
        labels:
          severity: warning
        annotations:
          summary: 'Check {{ $labels.check }} on {{ $labels.instance }} has changed status {{ $value }} times in 15 minutes.'
