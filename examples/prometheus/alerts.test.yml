# Run with: promtool test rules alerts.test.yml
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: a port that stays bad is named, and one that blinks is not
    interval: 1m
    input_series:
      - {series: 'bml_module_degraded{instance="node7", module="tcp:eth1"}', values: 0 0 1x10}
      - {series: 'bml_module_degraded{instance="node7", module="tcp:eth0"}', values: 0 0 0 0 1 0x8}
      - {series: 'bml_peers_without_spare{instance="node7"}', values: 0 0 24x10}
      - {series: 'bml_peers_without_spare{instance="node8"}', values: 0x12}
    alert_rule_test:
      - {eval_time: 3m, alertname: BmlPortDegraded}
      - eval_time: 4m
        alertname: BmlPortDegraded
        exp_alerts:
          - exp_labels: {severity: warning, instance: node7, module: "tcp:eth1"}
            exp_annotations: {summary: "tcp:eth1 on node7 is degraded; bml status there says why"}
      - {eval_time: 6m, alertname: BmlNoSpareRail}
      - eval_time: 7m
        alertname: BmlNoSpareRail
        exp_alerts:
          - exp_labels: {severity: critical, instance: node7}
            exp_annotations: {summary: One more fault on node7 would cut off 24 peers}

  - name: many faults of a few rails are flapping, and one fault of many rails is not
    interval: 1m
    input_series:
      - {series: 'bml_rail_faults_total{instance="node7", module="tcp:eth0"}', values: 0+2x30}
      - {series: 'bml_rails{instance="node7", module="tcp:eth0", state="active"}', values: 4x30}
      - {series: 'bml_rail_faults_total{instance="node7", module="tcp:eth1"}', values: 0x10 900x19}
      - {series: 'bml_rails{instance="node7", module="tcp:eth1", state="active"}', values: 900x10 0x19}
      - {series: 'bml_rails{instance="node7", module="tcp:eth1", state="down"}', values: 0x10 900x5 0x13}
    alert_rule_test:
      - eval_time: 30m
        alertname: BmlPortFlapping
        exp_alerts:
          - exp_labels: {severity: warning, instance: node7, module: "tcp:eth0"}
            exp_annotations: {summary: "The rails of tcp:eth0 on node7 keep failing"}

  - name: a stuck rank, a stopped process and a collector that has died
    interval: 1m
    input_series:
      - {series: 'bml_longest_wait_seconds{instance="node7", kind="barrier"}', values: 0+60x40}
      - {series: 'bml_longest_wait_seconds{instance="node7", kind="receive"}', values: 20x40}
      - {series: 'bml_processes{instance="node7", state="running"}', values: 6x40}
      - {series: 'bml_processes{instance="node7", state="stopped"}', values: 2x40}
      - {series: 'node_textfile_mtime_seconds{instance="node7", file="/var/lib/bml.prom"}', values: 0+60x40}
      - {series: 'node_textfile_mtime_seconds{instance="node8", file="/var/lib/bml.prom"}', values: 0x40}
    alert_rule_test:
      - {eval_time: 29m, alertname: BmlRankStuck}
      - eval_time: 31m
        alertname: BmlRankStuck
        exp_alerts:
          - exp_labels: {severity: warning, instance: node7, kind: barrier}
            exp_annotations: {summary: A rank on node7 has waited over 30 minutes (barrier)}
      - eval_time: 10m
        alertname: BmlProcessNotAnswering
        exp_alerts:
          - exp_labels: {severity: warning, instance: node7, state: stopped}
            exp_annotations: {summary: 2 processes on node7 are stopped}
      - eval_time: 10m
        alertname: BmlMetricsStale
        exp_alerts:
          - exp_labels: {severity: warning, instance: node8, file: /var/lib/bml.prom}
            exp_annotations: {summary: bml status has stopped writing its metrics on node8}
