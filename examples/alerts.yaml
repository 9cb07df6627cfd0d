# Prometheus rules for tagtide. For the Prometheus Operator, put "groups" under
# the spec of a PrometheusRule. docs/reference/operations.md describes the metrics.
groups:
  - name: tagtide
    rules:
      - alert: TagtideHasNoLeader
        expr: max by (controller) (tagtide_leader) == 0 or absent(tagtide_leader)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No tagtide process is doing its job. It is down, or waits for a lease.
      - alert: TagtideObjectFailing
        expr: gotk_reconcile_condition{type="Ready", status="False"} == 1 unless ignoring (type, status) gotk_suspend_status == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.name }} is not ready. The dashboard says why."
      - alert: TagtideObjectsIncomplete
        expr: tagtide_objects_incomplete == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A file of objects does not load, or a kind in the cluster cannot be watched. The log names it.
      - alert: TagtideScansFailing
        expr: sum by (host) (rate(tagtide_scans_total{result="error"}[15m])) / sum by (host) (rate(tagtide_scans_total[15m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Most scans of {{ $labels.host }} fail, so its new tags do not ship."
      - alert: TagtideRateLimited
        expr: sum by (host) (rate(tagtide_upstream_requests_total{code="429"}[15m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} keeps answering 429. Log in to it, or use webhooks and longer intervals."
      - alert: TagtideQuotaLow
        expr: tagtide_upstream_quota_remaining < 10
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.host }} last said that {{ $value }} requests are left."
      - alert: TagtideBumpsSlow
        expr: histogram_quantile(0.9, sum by (le) (rate(tagtide_tag_to_commit_seconds_bucket[1h]))) > 60
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: One bump in ten takes over a minute from webhook or scan to push.
      - alert: TagtideTagRefused
        # A tag that is only too young is released by itself.
        expr: tagtide_held_tags{reason!="TooYoung"} > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "A gate holds back a newer tag of {{ $labels.kind }} {{ $labels.name }}: {{ $labels.reason }}."
      - alert: TagtideDeadMarkers
        expr: tagtide_markers{state="dead"} > 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: "The repository of {{ $labels.name }} has markers that will never be updated."
      - alert: TagtideVersionGone
        expr: tagtide_gone_values > 0 or tagtide_gone_artifacts > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Upstream has lost a version that {{ $labels.name }} keeps. Its GoneUpstream condition names it."
      - alert: TagtideWebhooksRefused
        expr: sum by (result) (rate(tagtide_webhooks_total{result=~"unauthorized|invalid"}[15m])) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Webhooks are refused as {{ $labels.result }}. Check the senders' token and payload."
      - alert: TagtideStoreFailing
        expr: rate(tagtide_store_failures_total[5m]) > 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The store is unavailable or full. No new artifact is served, and age gates may hold.
      - alert: TagtideStoreDamaged
        expr: increase(tagtide_store_corrupt_reads_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: A read found damaged bytes. Run tagtide store verify.
