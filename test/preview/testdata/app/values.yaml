image: test.invalid/workload:1
args: []
greeting: one
host: app.example.com
claim: data
# With none, the claim is left out.
size: 10Mi
port: 8080
replicas: 1
strategy: RollingUpdate
# The arguments of a hook that runs before each install and upgrade. With none, there is no such hook.
hook: []
# Further objects.
extra: []
