apiVersion: v1
kind: Namespace
metadata:
  name: traefik
  labels: {app.kubernetes.io/managed-by: dormouse-up}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: traefik, namespace: traefik}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: local-traefik}
rules:
  - apiGroups: [""]
    resources: [configmaps, namespaces, nodes, secrets, services]
    verbs: [get, list, watch]
  - apiGroups: [discovery.k8s.io, networking.k8s.io, gateway.networking.k8s.io]
    resources: ["*"]
    verbs: [get, list, watch]
  - apiGroups: [networking.k8s.io, gateway.networking.k8s.io]
    resources: ["*/status"]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: local-traefik}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: local-traefik}
subjects: [{kind: ServiceAccount, name: traefik, namespace: traefik}]
---
apiVersion: networking.k8s.io/v1
kind: IngressClass
metadata:
  name: traefik
  annotations: {ingressclass.kubernetes.io/is-default-class: "true"}
spec:
  controller: traefik.io/ingress-controller
---
apiVersion: v1
kind: Service
metadata: {name: traefik, namespace: traefik}
spec:
  # Kubernetes hands out the first 256 addresses last, so this one is free.
  clusterIP: 10.96.0.80
  selector: {app.kubernetes.io/name: traefik}
  ports: [{name: web, port: 80, targetPort: web}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: middlewares, namespace: traefik}
data:
  # A route that names dormouse-sign-in@file lets in only those whom the shared console admits.
  middlewares.yaml: |
    http:
      middlewares:
        dormouse-sign-in:
          forwardAuth: {address: "http://dormouse-console.dormouse-system/auth/check"}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: traefik, namespace: traefik}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: traefik}
  template:
    metadata:
      labels: {app.kubernetes.io/name: traefik}
    spec:
      serviceAccountName: traefik
      # The first node is the one that is never lost alone.
      nodeSelector: {kubernetes.io/hostname: dormouse}
      terminationGracePeriodSeconds: 2
      securityContext: {runAsUser: 65532, runAsNonRoot: true}
      volumes: [{name: middlewares, configMap: {name: middlewares}}]
      containers:
        - name: traefik
          image: dormouse.invalid/traefik:3.7
          args:
            - --global.checkNewVersion=false
            - --global.sendAnonymousUsage=false
            - --entryPoints.web.address=:8000
            - --entryPoints.web.asDefault
            - --ping
            - --providers.kubernetesIngress
            - --providers.kubernetesIngress.ingressEndpoint.ip=127.0.0.1
            # This provider waits until someone installs the CRDs of Gateway API.
            - --providers.kubernetesGateway
            - --providers.file.directory=/middlewares
          ports: [{name: web, containerPort: 8000}]
          volumeMounts: [{name: middlewares, mountPath: /middlewares}]
          readinessProbe:
            httpGet: {path: /ping, port: 8080}
            periodSeconds: 1
