//go:build linux

package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/image"
	"dormouse.dev/dormouse/test/internal/kit"
)

func TestEveryExampleHasATest(t *testing.T) {
	paths, err := filepath.Glob("../../examples/*.yaml")
	for i := range paths {
		paths[i] = filepath.Base(paths[i])
	}
	if tested := []string{"android-tasks.yaml", "android.yaml", "batch.yaml", "devenv.yaml", "hello.yaml", "machine-network.yaml", "machine.yaml", "office-hours.yaml", "postgres.yaml"}; err != nil || !slices.Equal(paths, tested) {
		t.Errorf("there are %v, and this file runs %v", paths, tested)
	}
}

func TestWebExamples(t *testing.T) {
	s := shared(t)
	from := s.client(nil)
	manifest := s.example("hello.yaml") + "---\n" + s.example("office-hours.yaml")
	s.Text(s.Kubectl(s.Ctx, manifest, "-n", s.Name, "apply", "-f", "-"))
	s.awaitReady(from, "shop", 80)
	s.Contains(s.get(from, "shop:80/"), "Hello from shop-")

	// Nobody has visited it, and GitOps sees no drift once it sleeps.
	s.AwaitState("hello", v1alpha1.StateAsleep)
	s.Text(s.Kubectl(s.Ctx, manifest, "-n", s.Name, "diff", "-f", "-"))
	s.Contains(s.get(from, "hello:8080/"), "Hello from hello-")
}

func (s space) withShell() *image.Builder {
	builder := &image.Builder{}
	s.Must(builder.AddProgram(s.Ctx, "/bin/sh", s.Path(kit.Busybox)))
	return builder
}

func TestBatchExample(t *testing.T) {
	s := shared(t)
	s.Must(cluster.Load(s.Ctx, "test.invalid/shell:1", s.withShell()))
	s.Apply(strings.ReplaceAll(s.example("batch.yaml"), "busybox:1.37", "test.invalid/shell:1"))
	s.AwaitState("migrate", v1alpha1.StateCompleted)
	s.Contains(s.Text(s.Run("logs", "migrate")), "migrated")
	s.AwaitState("report", v1alpha1.StateScheduled)
	s.Kube("create", "job", "by-hand", "--from=cronjob/report")
	s.AwaitField("application/report", ".status.lastRun.result", "Succeeded")
}

// postgresEntrypoint reads the same variables as the official image's.
const postgresEntrypoint = `set -e
if [ ! -s "$PGDATA/PG_VERSION" ]; then
  echo "$POSTGRES_PASSWORD" > /tmp/password
  BIN/initdb --username=postgres --pwfile=/tmp/password --no-locale --no-sync
  echo 'host all all all scram-sha-256' >> "$PGDATA/pg_hba.conf"
fi
exec BIN/postgres -c listen_addresses='*' -c unix_socket_directories=/tmp -c timezone=UTC0 -c log_timezone=UTC0
`

// postgresImage packs this machine's PostgreSQL, as there is no registry to pull one from.
func (s space) postgresImage() *image.Builder {
	server, err := filepath.EvalSymlinks(s.Path(kit.Postgres))
	s.Must(err)
	bin, builder := filepath.Dir(server), s.withShell()
	root := filepath.Dir(bin)
	// The first two are conda-forge's layout, and the others Debian's.
	for _, pattern := range []string{"share", "lib/*.so", "../../../share/postgresql", "../../../share/zoneinfo/UTC"} {
		matches, _ := filepath.Glob(filepath.Join(root, pattern))
		for _, match := range matches {
			if info, err := os.Stat(match); err == nil && info.IsDir() {
				s.Must(builder.AddTree(match, match))
			} else if strings.HasSuffix(match, "plpgsql.so") || strings.HasSuffix(match, "dict_snowball.so") || strings.HasSuffix(match, "UTC") {
				s.Must(builder.AddFile(match, match))
			}
		}
	}
	s.Must(errors.Join(
		builder.AddProgram(s.Ctx, server, server), builder.AddProgram(s.Ctx, bin+"/initdb", bin+"/initdb"),
		builder.AddProgram(s.Ctx, "/bin/psql", bin+"/psql"), builder.AddProgram(s.Ctx, "/bin/pg_isready", bin+"/pg_isready"),
	))
	builder.AddBytes("/etc/passwd", []byte("postgres:x:"+image.NonRoot+"::/tmp:/bin/sh\n"))
	builder.Entrypoint = []string{"/bin/sh", "-c", strings.ReplaceAll(postgresEntrypoint, "BIN", "'"+bin+"'")}
	return builder
}

func TestPostgresExample(t *testing.T) {
	s := shared(t)
	const reference = "test.invalid/postgres:1"
	s.Must(cluster.Load(s.Ctx, reference, s.postgresImage()))
	s.Apply(strings.NewReplacer("postgres:17", reference, "after: 30m", "after: 3s").Replace(s.example("postgres.yaml")))
	s.Kube("run", "client", "--image="+reference, "--env=PGPASSWORD=change-me", "--command", "--", "sh", "-c", "trap exit TERM; sleep 3600 & wait")
	s.Kube("wait", "pod/client", "--for=condition=Ready", "--timeout=2m")
	s.awaitReady(s.client(nil), "db", 5432)
	psql := func(statement string) string {
		return s.Kube("exec", "client", "--", "psql", "-h", "db", "-U", "postgres", "-Atc", statement)
	}
	psql("create table notes as select 'written before the sleep' as note")
	s.AwaitState("db", v1alpha1.StateAsleep)
	s.Contains(psql("select note from notes"), "written before the sleep")
}
