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
    - forbidigo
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
      rules:
        # Imports point one way, and a family reaches another only through its API objects.
        shared:
          files: ["**/internal/{access,adb,children,control,gateway,health,jobs,kube,pods,power,route}/**"]
          deny:
            - {pkg: dormouse.dev/dormouse/internal/controller/android, desc: shared code must not know a family}
            - {pkg: dormouse.dev/dormouse/internal/controller/application, desc: shared code must not know a family}
            - {pkg: dormouse.dev/dormouse/internal/flow, desc: shared code must not know a family}
            - {pkg: dormouse.dev/dormouse/internal/controller/machine, desc: shared code must not know a family}
            - {pkg: dormouse.dev/dormouse/internal/controller/devenv, desc: shared code must not know a family}
            - {pkg: dormouse.dev/dormouse/internal/controller/environment, desc: shared code must not know a family}
            - {pkg: dormouse.dev/dormouse/internal/cli, desc: the command line sits on top}
    exhaustive:
      default-signifies-exhaustive: true
    forbidigo:
      forbid:
        - {pattern: ^any$, msg: "use a type; any is for a JSON boundary, in a file called json.go"}
    gocyclo:
      min-complexity: 30
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]
    rules:
      - {path: '(json|importer/.*|system/snapshot_test)\.go$', linters: [forbidigo]}
      - {path: '_test\.go$|^test/(workload|standin)/', linters: [noctx, unparam]}

formatters:
  enable: [gofumpt, goimports]
  settings:
    goimports:
      local-prefixes: [dormouse.dev]
