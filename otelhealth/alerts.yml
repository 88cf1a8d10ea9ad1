# Made from promhealth's: go test ./internal/lab/telemetry -run Alerts -update
groups:
  - name: health
    rules:
      # Every replica stays ready through it, so no probe shows it.
      - alert: HealthSharedOutage
        expr: count by (cluster, namespace, job, health_check_name) (health_check_reason{health_check_reason=~"shared outage|too few peers could take over|no evidence of whose fault"} == 1)
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: 'Check {{ $labels.health_check_name }} fails on {{ $value }} replicas of {{ $labels.job }}, which stay in service.'

      # An overload removes nobody, so no probe shows it either.
      - alert: HealthSlow
        expr: |
          count by (cluster, namespace, job, health_check_name) (health_check_reason{health_check_reason="slow"} == 1)
          > count by (cluster, namespace, job, health_check_name) (health_check_up) / 2
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: 'Check {{ $labels.health_check_name }} finds {{ $value }} replicas of {{ $labels.job }} slow, which is most of them. They stay in service.'

      # Such a replica rests and returns by turns, so this looks back over its returns. Its peers do its work meanwhile.
      - alert: HealthReplicaOut
        expr: |
          max without (health_check_reason) (max_over_time(health_check_reason{health_check_reason=~"requests fail only here|slow only here"}[5m])) == 1
          and ignoring (health_check_mode_state) health_check_mode_status{health_check_mode_state="enforce"} == 1
        labels:
          severity: warning
        annotations:
          summary: '{{ $labels.instance }} has left, since check {{ $labels.health_check_name }} finds its work worse than that of its peers. Its log names the route.'

      # This looks back over the time in which one replica tries again. The old version serves meanwhile.
      - alert: HealthBadVersion
        expr: |
          count by (cluster, namespace, job, health_check_name) (
            max_over_time(health_check_reason{health_check_reason="bad version"}[5m]) == 1
            and ignoring (health_check_reason, health_check_mode_state) health_check_mode_status{health_check_mode_state="enforce"} == 1
          )
        labels:
          severity: critical
        annotations:
          summary: 'The rollout of {{ $labels.job }} has stopped, since the new version is worse than the old one. Roll it back.'

      # A restart resets the counters of all checks together. A scrape may miss the seconds of failing liveness.
      - alert: HealthRestarts
        expr: min without (health_check_name) (resets(health_check_attempts_total{health_check_name!=""}[30m])) >= 2
        labels:
          severity: critical
        annotations:
          summary: '{{ $labels.instance }} has restarted {{ $value }} times in 30 minutes. If liveness failed, its previous log says why.'

      - alert: HealthCheckPending
        expr: |
          health_check_status{health_check_state="pending"} == 1
          and ignoring (health_check_state, health_check_mode_state) health_check_mode_status{health_check_mode_state="enforce"} == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: 'Check {{ $labels.health_check_name }} on {{ $labels.instance }} has had no result for 15 minutes.'

      # "for" outlasts the usual wait for a dependency at boot. These reasons have alerts of their own.
      - alert: HealthCheckFailed
        expr: |
          health_check_status{health_check_state="fail"} == 1
          and ignoring (health_check_state, health_check_mode_state) health_check_mode_status{health_check_mode_state="enforce"} == 1
          unless ignoring (health_check_state, health_check_reason) health_check_reason{health_check_reason=~"requests fail only here|slow only here|bad version"} == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: 'Check {{ $labels.health_check_name }} on {{ $labels.instance }} has failed, and is enforced.'

      # A trial and a warm-up are part of a normal rollout, and each ends by itself.
      - alert: HealthWarningLasts
        expr: |
          health_check_status{health_check_state="warn"} == 1
          unless ignoring (health_check_state, health_check_mode_state) health_check_mode_status{health_check_mode_state="off"} == 1
          unless ignoring (health_check_state, health_check_reason) health_check_reason{health_check_reason=~"version on trial|warming up"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'Check {{ $labels.health_check_name }} on {{ $labels.instance }} has been warning for five minutes.'

      # No "for": a window is often only a few scrapes long.
      - alert: HealthGraceRunningOut
        expr: |
          health_check_grace_left_seconds < health_check_grace_limit_seconds / 2
          unless ignoring (health_check_state) health_check_status{health_check_state="fail"} == 1
          unless ignoring (health_check_state) health_check_status{health_check_state="pending"} == 1
          and ignoring (health_check_mode_state) health_check_mode_status{health_check_mode_state="enforce"} == 1
        labels:
          severity: warning
        annotations:
          summary: 'Check {{ $labels.health_check_name }} on {{ $labels.instance }} is failing, with {{ $value | printf "%.0f" }}s of grace left.'

      - alert: HealthObservedCheckFailing
        expr: |
          health_check_status{health_check_state="fail"} == 1
          and ignoring (health_check_state, health_check_mode_state) health_check_mode_status{health_check_mode_state="observe"} == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'Check {{ $labels.health_check_name }} on {{ $labels.instance }} would fail its probe if it were enforced.'

      # A replica that rests and returns, or warms up, changes its status by design.
      - alert: HealthCheckFlapping
        expr: |
          max without (health_check_state) (changes(health_check_status{health_check_name!=""}[15m])) >= 6
          unless ignoring (health_check_reason)
          max_over_time(health_check_reason{health_check_reason=~"requests fail only here|slow only here|bad version|warming up"}[15m]) == 1
        labels:
          severity: warning
        annotations:
          summary: 'Check {{ $labels.health_check_name }} on {{ $labels.instance }} has changed status {{ $value }} times in 15 minutes.'
