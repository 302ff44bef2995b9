# A database that sleeps. Its data stays on the volume, and psql's connection wakes it:
#   psql -h db -U postgres
#
# It needs a password of your own:
#   kubectl create secret generic db --from-literal=password="$(openssl rand -hex 16)"
apiVersion: dormouse.dev/v1alpha1
kind: Application
metadata:
  name: db
spec:
  storage:
    mountPath: /var/lib/postgresql/data
    size: 1Gi
  sleep:
    after: 30m
  deploymentConfig:
    service:
      ports:
        - port: 5432
    deployment:
      template:
        spec:
          containers:
            - name: postgres
              image: postgres:17
              env:
                - name: PGDATA
                  value: /var/lib/postgresql/data/pgdata
                - name: POSTGRES_PASSWORD
                  valueFrom:
                    secretKeyRef: {name: db, key: password}
              # PostgreSQL opens its port before it can answer, so an open port is not enough.
              readinessProbe:
                exec:
                  command: [pg_isready, -h, 127.0.0.1]
                periodSeconds: 1
              resources:
                requests: {cpu: 100m, memory: 256Mi}
