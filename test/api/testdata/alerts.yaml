# For promtool. The same rules are read on a healthy cluster, and on one that has every fault.
rule_files: [../../../deploy/chart/files/monitoring/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'leader_election_master_status{name="dormouse-controller",instance="a"}', values: 1x60}
      - {series: 'leader_election_master_status{name="dormouse-controller",instance="b"}', values: 0x60}
      - {series: 'controller_runtime_reconcile_errors_total{controller="application",instance="a"}', values: 0+1x60}
      - {series: 'controller_runtime_reconcile_errors_total{controller="theirs",instance="other"}', values: 0+60x60}
      - {series: dormouse_gateway_listeners, values: 3x60}
      - {series: dormouse_gateway_connections, values: 70x60}
      - {series: dormouse_gateway_connections_limit, values: 100x60}
      - {series: 'dormouse_gateway_refused_connections_total{reason="denied"}', values: 0+9x60}
      # One failed wake is its owner's matter.
      - {series: 'dormouse_gateway_refused_connections_total{reason="start_failed"}', values: 0x39 1x20}
      - {series: dormouse_port_refusals_total, values: 4x60}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 50m, exp_samples: []}
  - interval: 1m
    input_series:
      - {series: 'leader_election_master_status{name="dormouse-controller",instance="a"}', values: 0x60}
      - {series: 'controller_runtime_reconcile_errors_total{controller="application",instance="a"}', values: 0+60x60}
      - {series: dormouse_gateway_connections, values: 90x60}
      - {series: dormouse_gateway_connections_limit, values: 100x60}
      - {series: 'dormouse_gateway_refused_connections_total{reason="held_limit"}', values: 0+1x60}
      - {series: 'dormouse_gateway_refused_connections_total{reason="hold_timeout"}', values: 0+1x60}
      - {series: dormouse_port_refusals_total, values: 0+1x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples:
          - {labels: '{alertname="DormouseHasNoLeader"}', value: 1}
          - {labels: '{alertname="DormouseHasNoGateway"}', value: 1}
          - {labels: '{alertname="DormouseGatewayIsNearlyFull"}', value: 1}
          - {labels: '{alertname="DormouseLimitRefusesClients"}', value: 1}
          - {labels: '{alertname="DormouseWakesFail"}', value: 1}
          - {labels: '{alertname="DormouseIsOutOfPorts"}', value: 1}
          - {labels: '{alertname="DormouseReconcilesFail"}', value: 1}
