# Prometheus rules. They need no label of the scrape's but instance.
groups:
  - name: dormouse
    rules:
      - alert: DormouseHasNoLeader
        expr: absent(leader_election_master_status{name="dormouse-controller"} == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No controller leads, so nothing sleeps or wakes. Run dormouse doctor.
      - alert: DormouseHasNoGateway
        expr: absent(dormouse_gateway_listeners)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No gateway runs, so nothing that may sleep can be reached. Run dormouse doctor.
      - alert: DormouseGatewayIsNearlyFull
        expr: dormouse_gateway_connections / dormouse_gateway_connections_limit > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A gateway is near its limit of connections. Raise gateway.replicas or gateway.limits.connections.
      - alert: DormouseLimitRefusesClients
        expr: sum by (reason) (increase(dormouse_gateway_refused_connections_total{reason=~".+_limit"}[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: Connections were refused for {{ $labels.reason }}. See gateway.limits in the chart's values.
      - alert: DormouseWakesFail
        expr: sum by (reason) (increase(dormouse_gateway_refused_connections_total{reason=~"start_failed|hold_timeout|internal_error"}[15m])) > 0
        for: 20m
        labels: {severity: warning}
        annotations:
          summary: Clients keep being refused for {{ $labels.reason }}. Run dormouse get -A to see what does not start.
      - alert: DormouseIsOutOfPorts
        expr: sum(increase(dormouse_port_refusals_total[15m])) > 0
        labels: {severity: warning}
        annotations:
          summary: The gateways have no free port, so new things cannot sleep. Raise gateway.shards.
      - alert: DormouseReconcilesFail
        expr: >-
          sum by (controller) (rate(controller_runtime_reconcile_errors_total[10m])
          and on (instance) leader_election_master_status{name="dormouse-controller"}) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The controller of {{ $labels.controller }} keeps failing. Read the leading controller's log.
