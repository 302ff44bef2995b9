# What an administrator applies once, so that CI can make previews. It needs: dormouse install --set families.previews=true
apiVersion: dormouse.dev/v1alpha1
kind: PreviewClass
metadata:
  name: shop
spec:
  subjects:
    - {kind: ServiceAccount, name: shop, namespace: ci}
  prefix: shop-
  maxPreviews: 20
  ttl: 3d
  maxTTL: 14d
  sleep: {after: 15m}
  objects:
    - apiVersion: v1
      kind: ResourceQuota
      metadata: {name: preview}
      spec:
        hard: {pods: "20", limits.memory: 8Gi, requests.storage: 20Gi}
    # A quota on limits refuses containers that have none.
    - apiVersion: v1
      kind: LimitRange
      metadata: {name: preview}
      spec:
        limits: [{type: Container, default: {memory: 512Mi}, defaultRequest: {memory: 64Mi}}]
    - apiVersion: networking.k8s.io/v1
      kind: NetworkPolicy
      metadata: {name: preview}
      spec:
        podSelector: {}
        ingress:
          - from:
              - podSelector: {}
              - namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: traefik}}
    - apiVersion: rbac.authorization.k8s.io/v1
      kind: RoleBinding
      metadata: {name: developers}
      roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
      subjects: [{apiGroup: rbac.authorization.k8s.io, kind: Group, name: developers}]
  # These must exist, so name your own:
  # imagePullSecrets: [{namespace: ci, name: registry}]
  # secrets: [{namespace: ci, name: payments-sandbox}]
  # seeds: [{namespace: seeds, name: shop-db}]
