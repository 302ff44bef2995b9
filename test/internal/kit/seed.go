//go:build linux

package kit

import (
	"context"
	"fmt"
)

// DatabaseYAML is a StatefulSet called db that runs PostgresImage, with its data in the claims data-db-N.
const DatabaseYAML = `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {serviceName: db, selector: {matchLabels: {app: db}},
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: "` + PostgresImage + `",
    env: [{name: PGDATA, value: /data/pg}, {name: POSTGRES_PASSWORD, value: test}], volumeMounts: [{name: data, mountPath: /data}],
    readinessProbe: {periodSeconds: 1, exec: {command: [pg_isready, -h, 127.0.0.1]}}}]}},
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 2Gi}}}}]}}`

// SQL runs statements in a namespace's DatabaseYAML, and returns the result's bare rows.
func (a *Access) SQL(ctx context.Context, namespace string, statements ...string) (string, error) {
	args := []string{"exec", "-n", namespace, "db-0", "--", "psql", "-h", "/tmp", "-U", "postgres", "-v", "ON_ERROR_STOP=1", "-qAt"}
	for _, statement := range statements {
		args = append(args, "-c", statement)
	}
	return a.Kubectl(ctx, "", args...)
}

// FillDatabase starts DatabaseYAML, and gives it the table products with about mebibytes of rows. It leaves it running.
func (a *Access) FillDatabase(ctx context.Context, namespace string, mebibytes int) error {
	if err := ApplyYAML(ctx, a, namespace, DatabaseYAML); err != nil {
		return err
	}
	if _, err := a.Kubectl(ctx, "", "rollout", "status", "-n", namespace, "statefulset/db", "--timeout=2m"); err != nil {
		return err
	}
	// Eight such rows fill a page. A small log keeps the volume close to the size of the table.
	_, err := a.SQL(ctx, namespace, "ALTER SYSTEM SET max_wal_size = '80MB'", "SELECT pg_reload_conf()",
		fmt.Sprintf("CREATE TABLE products AS SELECT id, repeat(md5(id::text), 30) AS name FROM generate_series(1, %d) id", mebibytes<<10),
		"CHECKPOINT")
	return err
}

// StopDatabase returns once the pod of DatabaseYAML has gone.
func (a *Access) StopDatabase(ctx context.Context, namespace string) error {
	_, err := a.Kubectl(ctx, "", "delete", "-n", namespace, "statefulset/db", "--cascade=foreground")
	return err
}
