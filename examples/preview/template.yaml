# What each pull request gets. Try it with: dormouse env create preview --set commit=0a1b2c3
apiVersion: v1
kind: ServiceAccount
metadata:
  name: preview
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: preview
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: edit}
subjects: [{kind: ServiceAccount, name: preview}]
---
apiVersion: dormouse.dev/v1alpha1
kind: EnvironmentTemplate
metadata:
  name: preview
spec:
  description: The shop at one commit, with its data and a phone
  serviceAccountName: preview
  ttl: 3d
  maxTTL: 14d
  sleep: {after: 15m}
  parameters:
    - {name: commit, description: The commit to run, pattern: "[0-9a-f]{7,40}"}
    - {name: replicas, description: Pods of the front end, type: integer, default: 1}
  # The local cluster has this image built in. Elsewhere, use your own, such as "shop/web:${{ parameters.commit }}".
  members:
    - name: db
      object:
        apiVersion: dormouse.dev/v1alpha1
        kind: Application
        spec:
          image: dormouse.invalid/hello:1
          port: 8080
          storage: {mountPath: /data, size: 1Gi}
    - name: api
      needs: [db]
      object:
        apiVersion: dormouse.dev/v1alpha1
        kind: Application
        spec:
          image: dormouse.invalid/hello:1
          port: 8080
          env:
            - {name: COMMIT, value: "${{ parameters.commit }}"}
            - {name: DATABASE, value: "${{ members.db.address }}"}
    - name: web
      needs: [api]
      share: {waitingPage: true}
      object:
        apiVersion: dormouse.dev/v1alpha1
        kind: Application
        spec:
          image: dormouse.invalid/hello:1
          port: 8080
          replicas: ${{ parameters.replicas }}
          env:
            - {name: COMMIT, value: "${{ parameters.commit }}"}
            - {name: API, value: "${{ members.api.url }}"}
    # The rest needs Android switched on, and its base claim; see docs/android.md. Without, leave it out.
    - name: layers
      object:
        apiVersion: v1
        kind: PersistentVolumeClaim
        spec:
          accessModes: [ReadWriteOnce]
          resources:
            requests: {storage: 10Gi}
    - name: phone
      needs: [layers]
      object:
        apiVersion: dormouse.dev/v1alpha1
        kind: RedroidInstance
        spec:
          index: 0
          image: redroid/redroid:16.0.0-latest
          diffDataPVC: ${{ members.layers.name }}
