# Dormouse's image. None is published: make one with `dormouse image push REGISTRY/dormouse`.
# If its tag ends in -amd64 or -arm64, as that command's does, its pods run only on such nodes.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# "openshift" or "kubernetes". With neither, the chart asks the cluster.
platform: ""

users:
  # Who may reach the gateway's tunnel port, for dormouse connect, and list InstanceTypes and DiskTypes.
  # On GKE, system:authenticated is every Google account, so name your own groups there.
  groups: ["system:authenticated"]
  # Also let them port-forward to the gateway's pods. dormouse connect needs that where the control plane cannot reach pods.
  portForward: false

# An upgrade is refused if it would stop reconciling a family or a namespace that still has objects, unless that is listed here.
abandon: []

# With any, only these namespaces and Dormouse's own are reconciled, and the controller's rights to Kubernetes' kinds hold only there. They must exist.
watchNamespaces: []

# A family that is switched off is not reconciled, its objects cannot be created, and no role of the chart's has rights to it.
families:
  # Applications and SleepGroups.
  applications: true
  # The controller can then give a flow module its role in any namespace that has a flow.
  flows: true
  # The controller can then act as any service account, to make members as the one that their Environment names.
  environments: true
  # Android's pods are privileged, so whoever may use a device can be root on its node.
  android: false
  # Virtual machines. The controller can then read any Secret by its name, to bring hosts those that Instances name.
  machines: false
  # Clusters. The controller can then read and write Secrets in every namespace.
  devenvs: false
  # Previews. The controller can then create and delete their namespaces, and read any Secret by its name, to copy those that a
  # PreviewClass names. They need the family applications, and do not work with watchNamespaces.
  previews: false

environments:
  # How a preview, and an Environment's member with share, get their host names.
  share:
    # Hosts are made one level below it, so one wildcard in DNS and in a certificate covers all. With none, nothing is shared.
    domain: ""
    # The proxy's port, for the addresses in status. 0 is the usual one.
    port: 0
    # Who may visit: "public" for all who reach the proxy, or "restricted" if your proxy asks for a sign-in or is on a private network.
    # A domain needs one or the other, unless annotations has ingress-nginx's or the AWS load balancer's sign-in settings.
    access: ""
    # Whether the hosts are served by HTTPS.
    tls: true
    # The proxy's pods, as in sleep.allowFrom, such as {namespace: traefik}. A domain needs at least one.
    from: []
    # For each Ingress or HTTPRoute. Settings for sign-in and for cert-manager go here.
    annotations: {}
    labels: {}
    ingress:
      className: ""
      # In each Environment's namespace; a * stands for the member's object's name. With none, the proxy's default certificate is used.
      tlsSecretName: ""
    httpRoute:
      # With any, HTTPRoutes are made in place of Ingresses.
      parentRefs: []
      filters: []
      # 0s is no limit. Envoy's default of 15s would cut a slow wake short. For a Gateway that refuses timeouts, set "".
      requestTimeout: 0s

# A console for the whole team, with sign-in by OpenID Connect.
console:
  enabled: false
  # Its address, such as https://dormouse.example.com. Register that with /auth/callback after it at your provider.
  url: ""
  oidc:
    issuer: ""
    clientID: ""
    # A Secret in Dormouse's namespace, with the key clientSecret. A public client needs none.
    secretName: ""
    # In PEM, if the provider's certificate is not from a public authority.
    certificateAuthority: ""
    # Besides openid. Some providers refuse the scope groups, and send the claim without it.
    scopes: [email, profile, groups]
    usernameClaim: email
    groupsClaim: groups
    # In the cluster, a person and their groups have this before their names. Bind roles to those names.
    prefix: "oidc:"
  # How long a sign-in holds, and so how late a change of groups at the provider may take effect.
  sessionLength: 8h
  ingress:
    className: ""
    # With none, the proxy's default certificate is used.
    tlsSecretName: ""
    annotations: {}
  httpRoute:
    # With any, an HTTPRoute is made in place of the Ingress.
    parentRefs: []
  replicas: 2
  resources:
    requests: {cpu: 20m, memory: 96Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}
  # A PodDisruptionBudget, so that a drain evicts one replica at a time.
  disruptionBudget: true

savings:
  # What requests cost. These are OpenCost's defaults. Each day keeps the prices that held on it.
  prices: {cpuHour: 0.031611, memoryGiBHour: 0.004237, currency: USD}
  # The labels by which savings can be grouped, from now on. Each is read from the object, its Environment, its preview or its namespace.
  labels: [team]

android:
  # The images that a device may run. A final * stands for anything.
  images: ["redroid/redroid:*", "docker.io/redroid/redroid:*"]

machines:
  # From `dormouse image push --with-qemu`. With it, the selected nodes become Fleets, through a privileged pod on each.
  image: ""
  nodeSelector: {dormouse.dev/fleet: "true"}
  tolerations: []
  priorityClassName: ""
  # Where each node keeps disks and saved memory.
  dir: /var/lib/dormouse
  # For the agent and for the runtime. Guests run outside both.
  resources:
    requests: {cpu: 20m, memory: 64Mi}
  # More flags, such as --labels=zone=a for the one, or --memory=48Gi for the other.
  agentArgs: []
  runtimeArgs: []

devenvs:
  hosted:
    # The first is the default. Workers need a workerImage, from `dormouse image worker`.
    # An image with all four programs can take the place of Kubernetes' own.
    versions:
      - {version: v1.34.3, etcd: 3.6.5-0}
      - {version: v1.33.7, etcd: 3.5.24-0}
    repository: registry.k8s.io
    # InstanceTypes, for a Devenv that names none.
    workerMachineType: worker
    gpuMachineType: worker
    workerDiskSize: 40Gi
    # The spec of each cluster's Network. Workers need name servers to pull images. These are Cloudflare's and Quad9's,
    # because hosts keep machines from private addresses, such as that of the cluster's own, unless told otherwise.
    network: {outbound: true, dns: [1.1.1.1, 9.9.9.9]}
  omni:
    # It needs omnictl in the image: dormouse image push --add PATH/omnictl.
    enabled: false
    # In Dormouse's namespace, with the keys url and token.
    secretName: dormouse-omni
    # Crossplane's claim for one machine, or a namespaced composite resource of Crossplane 2. deploy/crossplane defines this one.
    # The namespace must exist, and defaults to Dormouse's.
    claims: {apiVersion: tanuu.dev/v1beta1, kind: TanuuNode, resource: tanuunodes, namespace: ""}
    # Free machines that have the label dormouse.dev/lend in Omni, and all of these in their host names,
    # are taken before any is made. With none, there is no warm pool.
    warmPool: [pool, base]
    # For a Devenv that leaves them out: talosVersion, templateCM, zone, subnetwork, serviceAccount,
    # providerConfig, and the three selectors and machine types.
    defaults: {providerConfig: default}
  tailscaleAPI: https://api.tailscale.com

controller:
  # One leads. Nothing sleeps or wakes while none does, so a second stands by.
  replicas: 2
  # How many objects of one kind are reconciled at a time.
  workers: 16
  resources:
    requests: {cpu: 50m, memory: 128Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}
  # A PodDisruptionBudget, so that a drain evicts one replica at a time.
  disruptionBudget: true

gateway:
  replicas: 2
  # Each port of a sleeping Service takes one port of this range, which must lie within 10000-32767.
  ports: 20000-29999
  # Each shard is a gateway of its own, with the whole range. Add one when the ports run out.
  shards: 1
  # The most ports that one namespace may hold, so that none can take them all. 0 is a quarter of the range.
  portsPerNamespace: 0
  # How long a freed port rests before another target may have it.
  portRest: 10m
  # Event loops in each replica.
  threads: 2
  # For each replica.
  limits:
    connections: 100000
    held: 10000
    heldPerTarget: 512
    wakesPerNamespace: 64
  # How long a port stays open after the last EndpointSlice that led to it. It must cover kube-proxy's lag.
  lingerSeconds: 15
  # How long a replica that is shutting down waits for its connections to end.
  drainSeconds: 600
  # Also have the network enforce each target's allowFrom, with one NetworkPolicy for each port.
  networkPolicies: false
  resources:
    requests: {cpu: 100m, memory: 128Mi}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}
  # A PodDisruptionBudget, so that a drain evicts one replica at a time.
  disruptionBudget: true

doze:
  # Lets idle pods doze: they keep running, with their memory in swap and their requests shrunk. It brings the node agent, and
  # frees memory only on nodes that have swap.
  enabled: false
  # The default of spec.sleep.dozeAfter.
  after: 2m

nodeAgent:
  # A privileged pod on each node, which sees who uses the pods of SleepGroups. Without it, they sleep only by schedule or command.
  enabled: false
  resources:
    requests: {cpu: 10m, memory: 40Mi}
  nodeSelector: {}
  # It must run wherever the pods of a group may.
  tolerations: [{operator: Exists}]
  affinity: {}
  priorityClassName: ""
  podAnnotations: {}
  podLabels: {}

monitoring:
  # A PodMonitor and alert rules for the Prometheus Operator, and a dashboard for Grafana's sidecar.
  enabled: false
  # For the first two, if your Prometheus selects them by label.
  labels: {}
