version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - exhaustive
    - gocritic
    - gocyclo
    - misspell
    - noctx
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    depguard:
      # Imports point down the list of layers in docs/contributing.md. Each rule allows its own layer and those below.
      rules:
        localcluster:
          files: ["${base-path}/internal/localcluster/**"]
          list-mode: lax
          deny: [{pkg: dormouse.dev/dormouse/internal/, desc: imports must point down the layers}]
          allow:
            - dormouse.dev/dormouse/internal/localcluster
            - dormouse.dev/dormouse/internal/packaging
            - dormouse.dev/dormouse/internal/client
            - dormouse.dev/dormouse/internal/controller
            - dormouse.dev/dormouse/internal/gateway
            - dormouse.dev/dormouse/internal/node
            - dormouse.dev/dormouse/internal/host
            - dormouse.dev/dormouse/internal/flow
            - dormouse.dev/dormouse/internal/power
            - dormouse.dev/dormouse/internal/reconcile
            - dormouse.dev/dormouse/internal/pki
            - dormouse.dev/dormouse/internal/shell
            - dormouse.dev/dormouse/internal/netutil
            - dormouse.dev/dormouse/internal/version
        packaging:
          files: ["${base-path}/internal/packaging/**"]
          list-mode: lax
          deny: [{pkg: dormouse.dev/dormouse/internal/, desc: imports must point down the layers}]
          allow:
            - dormouse.dev/dormouse/internal/packaging
            - dormouse.dev/dormouse/internal/client
            - dormouse.dev/dormouse/internal/controller
            - dormouse.dev/dormouse/internal/gateway
            - dormouse.dev/dormouse/internal/node
            - dormouse.dev/dormouse/internal/host
            - dormouse.dev/dormouse/internal/flow
            - dormouse.dev/dormouse/internal/power
            - dormouse.dev/dormouse/internal/reconcile
            - dormouse.dev/dormouse/internal/pki
            - dormouse.dev/dormouse/internal/shell
            - dormouse.dev/dormouse/internal/netutil
            - dormouse.dev/dormouse/internal/version
        client:
          files: ["${base-path}/internal/client/**"]
          list-mode: lax
          deny: [{pkg: dormouse.dev/dormouse/internal/, desc: imports must point down the layers}]
          allow:
            - dormouse.dev/dormouse/internal/client
            - dormouse.dev/dormouse/internal/controller
            - dormouse.dev/dormouse/internal/gateway
            - dormouse.dev/dormouse/internal/node
            - dormouse.dev/dormouse/internal/host
            - dormouse.dev/dormouse/internal/flow
            - dormouse.dev/dormouse/internal/power
            - dormouse.dev/dormouse/internal/reconcile
            - dormouse.dev/dormouse/internal/pki
            - dormouse.dev/dormouse/internal/shell
            - dormouse.dev/dormouse/internal/netutil
            - dormouse.dev/dormouse/internal/version
        controller:
          files: ["${base-path}/internal/controller/**"]
          list-mode: lax
          deny: [{pkg: dormouse.dev/dormouse/internal/, desc: imports must point down the layers}]
          allow:
            - dormouse.dev/dormouse/internal/controller
            - dormouse.dev/dormouse/internal/gateway
            - dormouse.dev/dormouse/internal/node
            - dormouse.dev/dormouse/internal/host
            - dormouse.dev/dormouse/internal/flow
            - dormouse.dev/dormouse/internal/power
            - dormouse.dev/dormouse/internal/reconcile
            - dormouse.dev/dormouse/internal/pki
            - dormouse.dev/dormouse/internal/shell
            - dormouse.dev/dormouse/internal/netutil
            - dormouse.dev/dormouse/internal/version
        servers:
          files: ["${base-path}/internal/{gateway,node,host,flow}/**"]
          list-mode: lax
          deny: [{pkg: dormouse.dev/dormouse/internal/, desc: imports must point down the layers}]
          allow:
            - dormouse.dev/dormouse/internal/gateway
            - dormouse.dev/dormouse/internal/node
            - dormouse.dev/dormouse/internal/host
            - dormouse.dev/dormouse/internal/flow
            - dormouse.dev/dormouse/internal/power
            - dormouse.dev/dormouse/internal/reconcile
            - dormouse.dev/dormouse/internal/pki
            - dormouse.dev/dormouse/internal/shell
            - dormouse.dev/dormouse/internal/netutil
            - dormouse.dev/dormouse/internal/version
        power:
          files: ["${base-path}/internal/power/**"]
          list-mode: lax
          deny: [{pkg: dormouse.dev/dormouse/internal/, desc: imports must point down the layers}]
          allow:
            - dormouse.dev/dormouse/internal/power
            - dormouse.dev/dormouse/internal/reconcile
            - dormouse.dev/dormouse/internal/pki
            - dormouse.dev/dormouse/internal/shell
            - dormouse.dev/dormouse/internal/netutil
            - dormouse.dev/dormouse/internal/version
        reconcile:
          files: ["${base-path}/internal/reconcile/**"]
          list-mode: lax
          deny: [{pkg: dormouse.dev/dormouse/internal/, desc: imports must point down the layers}]
          allow:
            - dormouse.dev/dormouse/internal/reconcile
            - dormouse.dev/dormouse/internal/pki
            - dormouse.dev/dormouse/internal/shell
            - dormouse.dev/dormouse/internal/netutil
            - dormouse.dev/dormouse/internal/version
        base:
          files: ["${base-path}/internal/{pki,netutil,shell,version}/**"]
          list-mode: lax
          deny: [{pkg: dormouse.dev/dormouse/internal/, desc: imports must point down the layers}]
          allow:
            - dormouse.dev/dormouse/internal/pki
            - dormouse.dev/dormouse/internal/shell
            - dormouse.dev/dormouse/internal/netutil
            - dormouse.dev/dormouse/internal/version
        # A family reaches another only through its API objects.
        family-android:
          files: ["${base-path}/internal/controller/android/**"]
          list-mode: lax
          deny: [{pkg: dormouse.dev/dormouse/internal/controller, desc: a family must not import another}]
          allow: [dormouse.dev/dormouse/internal/controller/android]
        family-application:
          files: ["${base-path}/internal/controller/application/**"]
          list-mode: lax
          deny: [{pkg: dormouse.dev/dormouse/internal/controller, desc: a family must not import another}]
          allow: [dormouse.dev/dormouse/internal/controller/application]
        family-devenv:
          files: ["${base-path}/internal/controller/devenv/**"]
          list-mode: lax
          deny: [{pkg: dormouse.dev/dormouse/internal/controller, desc: a family must not import another}]
          allow: [dormouse.dev/dormouse/internal/controller/devenv]
        family-environment:
          files: ["${base-path}/internal/controller/environment/**"]
          list-mode: lax
          deny: [{pkg: dormouse.dev/dormouse/internal/controller, desc: a family must not import another}]
          allow: [dormouse.dev/dormouse/internal/controller/environment]
        family-flow:
          files: ["${base-path}/internal/controller/flow/**"]
          list-mode: lax
          deny: [{pkg: dormouse.dev/dormouse/internal/controller, desc: a family must not import another}]
          allow: [dormouse.dev/dormouse/internal/controller/flow]
        family-machine:
          files: ["${base-path}/internal/controller/machine/**"]
          list-mode: lax
          deny: [{pkg: dormouse.dev/dormouse/internal/controller, desc: a family must not import another}]
          allow: [dormouse.dev/dormouse/internal/controller/machine]
        family-route:
          files: ["${base-path}/internal/controller/route/**"]
          list-mode: lax
          deny: [{pkg: dormouse.dev/dormouse/internal/controller, desc: a family must not import another}]
          allow: [dormouse.dev/dormouse/internal/controller/route]
        family-sleepgroup:
          files: ["${base-path}/internal/controller/sleepgroup/**"]
          list-mode: lax
          deny: [{pkg: dormouse.dev/dormouse/internal/controller, desc: a family must not import another}]
          allow: [dormouse.dev/dormouse/internal/controller/sleepgroup]
    exhaustive:
      default-signifies-exhaustive: true
    gocyclo:
      min-complexity: 30
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      - {path: '_test\.go$|^test/(workload|standin)/', linters: [noctx, unparam]}

formatters:
  enable: [gofumpt, goimports]
  settings:
    goimports:
      local-prefixes: [dormouse.dev]
