# Finds the pods that restart too often in a spreadsheet. It needs no cluster:
#   dormouse flow run examples/flows/report.yaml
apiVersion: dormouse.dev/v1alpha1
kind: Flow
metadata:
  name: report
spec:
  nodes:
    - name: start
      component: signal
      settings:
        context: {csv: "name;restarts\napi;0\nweb;7\nworker;12\n"}
    - {name: table, component: csv_decode, settings: {inferTypes: true}}
    - {name: print, component: debug}
  edges:
    - from: start:out
      to: table:request
      configuration: {encoded: "{{$.csv}}"}
    - from: table:response
      to: print:in
      configuration:
        restarting: "{{list($.rows[?(@.restarts > 5)].name)}}"
        summary: "{{sum($.rows[*].restarts)}} restarts in {{$.count}} pods"
