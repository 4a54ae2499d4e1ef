# Example alerts on the metrics of `bml status --prometheus`. docs/watching.md describes them.
groups:
  - name: bml
    rules:
      - alert: BmlPortDegraded
        expr: bml_module_degraded == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.module }} on {{ $labels.instance }} is degraded; bml status there says why"

      - alert: BmlNoSpareRail
        expr: bml_peers_without_spare > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "One more fault on {{ $labels.instance }} would cut off {{ $value }} peers"

      # A port that keeps coming back may never be degraded for long. One fault counts once for each
      # rail, so the number of rails is divided out.
      - alert: BmlPortFlapping
        expr: >
          increase(bml_rail_faults_total[30m])
          / clamp_min(max_over_time(sum without (state) (bml_rails)[30m:1m]), 1) > 5
        labels: {severity: warning}
        annotations:
          summary: "The rails of {{ $labels.module }} on {{ $labels.instance }} keep failing"

      # A program may rightly keep a receive posted for ever. Leave that kind out if yours does.
      - alert: BmlRankStuck
        expr: bml_longest_wait_seconds > 1800
        labels: {severity: warning}
        annotations:
          summary: "A rank on {{ $labels.instance }} has waited over 30 minutes ({{ $labels.kind }})"

      - alert: BmlProcessNotAnswering
        expr: bml_processes{state!="running"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} processes on {{ $labels.instance }} are {{ $labels.state }}"

      - alert: BmlMetricsStale
        expr: time() - node_textfile_mtime_seconds{file=~".*bml\\.prom"} > 300
        labels: {severity: warning}
        annotations:
          summary: "bml status has stopped writing its metrics on {{ $labels.instance }}"
