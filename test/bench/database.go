//go:build linux

package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"
	"net"
	"slices"
	"sync/atomic"
	"time"

	"github.com/lib/pq"
	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

const (
	databaseNamespace = "database"
	databases         = 5
	cyclesEach        = 20
	rowsPerCycle      = 30
	databaseTimeout   = 2 * time.Minute
)

// databaseSpec is a PostgreSQL that goes on for three seconds after it is told to end, and then writes its last checkpoint.
const databaseSpec = `sleep: {after: 3s}, storage: {mountPath: /data, size: 1Gi},
deploymentConfig: {service: {ports: [{port: 5432}]}, deployment: {template: {spec: {containers: [{
  name: postgres, image: ` + kit.PostgresImage + `, env: [{name: PGDATA, value: /data/pg}, {name: POSTGRES_PASSWORD, value: bench}],
  readinessProbe: {exec: {command: [pg_isready, -h, 127.0.0.1]}, periodSeconds: 1},
  lifecycle: {preStop: {exec: {command: [sh, -c, sleep 3]}}}}]}}}}`

// postgres is one server, and what its client knows to have been committed.
type postgres struct {
	*kit.Cluster
	name      string
	from      *kit.Client
	db        *sql.DB
	next      int
	committed []int
}

// ending is a way to end a server's pod, with what must follow for the next one to start.
type ending struct {
	name       string
	end, allow func(*postgres, context.Context) error
}

func (*postgres) leaveAlone(context.Context) error { return nil }

func verb(name string) func(*postgres, context.Context) error {
	return func(p *postgres, ctx context.Context) error {
		_, err := p.CLI(ctx, "-n", databaseNamespace, name, p.name, "--wait=false")
		return err
	}
}

var endings = []ending{
	{"idle sleep", (*postgres).leaveAlone, (*postgres).leaveAlone},
	{"dormouse sleep", verb("sleep"), (*postgres).leaveAlone},
	{"suspend and resume", verb("suspend"), verb("resume")},
	{"delete and create", (*postgres).delete, (*postgres).create},
}

func database(ctx context.Context, cluster *kit.Cluster) ([]figure, error) {
	if err := errors.Join(cluster.LoadPostgres(ctx), cluster.NewNamespace(ctx, databaseNamespace)); err != nil {
		return nil, err
	}
	from, err := cluster.NewClient(ctx, databaseNamespace, nil)
	if err != nil {
		return nil, err
	}
	overlaps, err := kit.CountOverlaps(ctx, cluster.Access, databaseNamespace)
	if err != nil {
		return nil, err
	}
	var cycles, committed, lost atomic.Int64
	work, ctx := errgroup.WithContext(ctx)
	for i := range databases {
		p := &postgres{Cluster: cluster, name: fmt.Sprint("db-", i), from: from}
		work.Go(func() error {
			if err := p.start(ctx); err != nil {
				return err
			}
			for cycle := range cyclesEach {
				how := endings[(i+cycle)%len(endings)]
				if err := p.cycle(ctx, how); err != nil {
					log.Printf("%s did not come back from %s: %v", p.name, how.name, err)
					break
				}
				cycles.Add(1)
			}
			committed.Add(int64(len(p.committed)))
			lost.Add(int64(p.countLost(ctx)))
			return p.db.Close()
		})
	}
	if err := work.Wait(); err != nil {
		return nil, err
	}
	seen, err := overlaps()
	return []figure{
		{"cycles", float64(cycles.Load()), atLeast(100)},
		{"overlaps", float64(seen), atMost(0)},
		{"rows_lost", float64(lost.Load()), atMost(0)},
		{"rows_committed", float64(committed.Load()), nil},
	}, err
}

func (p *postgres) create(ctx context.Context) error {
	return kit.ApplyYAML(ctx, p.Access, databaseNamespace, kit.AppYAML(p.name, databaseSpec))
}

func (p *postgres) delete(ctx context.Context) error {
	return p.Delete(ctx, &v1alpha1.Application{ObjectMeta: metav1.ObjectMeta{Namespace: databaseNamespace, Name: p.name}})
}

// openPostgres returns a pool whose connections come from a pod's network.
func openPostgres(from *kit.Client, host string) (*sql.DB, error) {
	connector, err := pq.NewConnector("host=" + host + " user=postgres password=bench sslmode=disable connect_timeout=60")
	if err != nil {
		return nil, err
	}
	connector.Dialer(podDialer{from})
	return sql.OpenDB(connector), nil
}

func (p *postgres) start(ctx context.Context) (err error) {
	p.db, err = openPostgres(p.from, p.name)
	if err != nil {
		return err
	}
	// An open connection would keep it from falling asleep.
	p.db.SetMaxIdleConns(0)
	if err := p.create(ctx); err != nil {
		return err
	}
	return p.retry(ctx, func(ctx context.Context) error {
		_, err := p.db.ExecContext(ctx, "create table if not exists rows (id integer primary key)")
		return err
	})
}

func (p *postgres) retry(ctx context.Context, attempt func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, databaseTimeout)
	defer cancel()
	return kit.Eventually(ctx, databaseTimeout, func() error { return attempt(ctx) })
}

// write commits rows one at a time, reconnecting at once for as long as that takes. It counts only those that the server confirms.
func (p *postgres) write(ctx context.Context) error {
	goal := len(p.committed) + rowsPerCycle
	return p.retry(ctx, func(ctx context.Context) error {
		conn, err := p.db.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close()
		for len(p.committed) < goal {
			p.next++
			if _, err := conn.ExecContext(ctx, "insert into rows values ($1)", p.next); err != nil {
				return err
			}
			p.committed = append(p.committed, p.next)
		}
		return nil
	})
}

// cycle ends the server's pod, and writes again as soon as that has been told to end.
func (p *postgres) cycle(ctx context.Context, how ending) error {
	if err := p.endPod(ctx, how); err != nil {
		return err
	}
	if err := how.allow(p, ctx); err != nil {
		return err
	}
	return p.write(ctx)
}

// endPod returns once no pod of the server is left that has not been told to end.
func (p *postgres) endPod(ctx context.Context, how ending) error {
	if err := how.end(p, ctx); err != nil {
		return err
	}
	return p.retry(ctx, func(ctx context.Context) error {
		var pods corev1.PodList
		err := p.List(ctx, &pods, client.InNamespace(databaseNamespace), client.MatchingLabels{v1alpha1.LabelApplication: p.name})
		if err != nil {
			return err
		}
		if slices.ContainsFunc(pods.Items, func(pod corev1.Pod) bool { return pod.DeletionTimestamp == nil }) {
			return errors.New("its pod has not been told to end")
		}
		return nil
	})
}

// countLost restarts the server once more, so that it reads what is on its disk. If it does not answer then, all is lost.
func (p *postgres) countLost(ctx context.Context) int {
	var found int
	err := p.endPod(ctx, endings[1])
	if err == nil {
		_, err = p.AwaitApp(
			ctx,
			client.ObjectKey{Namespace: databaseNamespace, Name: p.name},
			databaseTimeout,
			kit.InState(v1alpha1.StateAsleep),
		)
	}
	if err == nil {
		err = p.retry(ctx, func(ctx context.Context) error {
			return p.db.QueryRowContext(ctx, "select count(*) from rows where id = any($1)", pq.Array(p.committed)).Scan(&found)
		})
	}
	if err != nil {
		log.Printf("%s cannot be read: %v", p.name, err)
	}
	return len(p.committed) - found
}

// podDialer connects the driver from a pod's network.
type podDialer struct{ from *kit.Client }

func (d podDialer) Dial(network, address string) (net.Conn, error) {
	return d.DialTimeout(network, address, time.Second)
}

// DialTimeout gives up early, since a Service that has just been made or deleted may drop packets.
func (d podDialer) DialTimeout(_, address string, _ time.Duration) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	return d.from.Dial(ctx, address)
}
