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

      # An overload removes nobody, so no probe shows it either.
      - alert: HealthSlow
        expr: |
          count by (cluster, namespace, job, check) (health_check_reason{reason="slow"} == 1)
          > count by (cluster, namespace, job, check) (health_check_up) / 2
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: 'Check {{ $labels.check }} finds {{ $value }} replicas of {{ $labels.job }} slow, which is most of them. They stay in service.'

      # Such a replica rests and returns by turns, so this looks back over its returns. Its peers do its work meanwhile.
      - alert: HealthReplicaOut
        expr: |
          max without (reason) (max_over_time(health_check_reason{reason=~"requests fail only here|slow only here"}[5m])) == 1
          and ignoring (mode) health_check_mode{mode="enforce"} == 1
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} has left, since check {{ $labels.check }} finds its work worse than that of its peers. Its log names the route.'

      # This looks back over the time in which one replica tries again. The old version serves meanwhile.
      - alert: HealthBadVersion
        expr: |
          count by (cluster, namespace, job, check) (
            max_over_time(health_check_reason{reason="bad version"}[5m]) == 1
            and ignoring (reason, mode) health_check_mode{mode="enforce"} == 1
          )
        labels:
          severity: critical
        annotations:
          summary: 'The rollout of {{ $labels.job }} has stopped, since the new version is worse than the old one. Roll it back.'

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

      # "for" outlasts the usual wait for a dependency at boot. These reasons have alerts of their own.
      - alert: HealthCheckFailed
        expr: |
          health_check_status{status="fail"} == 1
          and ignoring (status, mode) health_check_mode{mode="enforce"} == 1
          unless ignoring (status, reason) health_check_reason{reason=~"requests fail only here|slow only here|bad version"} == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: 'Check {{ $labels.check }} on {{ $labels.instance }} has failed, and is enforced.'

      # A trial and a warm-up are part of a normal rollout, and each ends by itself.
      - alert: HealthWarningLasts
        expr: |
          health_check_status{status="warn"} == 1
          unless ignoring (status, mode) health_check_mode{mode="off"} == 1
          unless ignoring (status, reason) health_check_reason{reason=~"version on trial|warming up"} == 1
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

      # A replica that rests and returns, or warms up, changes its status by design.
      - alert: HealthCheckFlapping
        expr: |
          max without (status) (changes(health_check_status{check!=""}[15m])) >= 6
          unless ignoring (reason)
          max_over_time(health_check_reason{reason=~"requests fail only here|slow only here|bad version|warming up"}[15m]) == 1
        labels:
          severity: warning
        annotations:
          summary: 'Check {{ $labels.check }} on {{ $labels.instance }} has changed status {{ $value }} times in 15 minutes.'
