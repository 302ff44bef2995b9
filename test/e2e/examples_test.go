//go:build linux

package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/packaging/image"
	"dormouse.dev/dormouse/internal/reconcile/manifest"
	"dormouse.dev/dormouse/test/internal/kit"
)

func TestEveryExampleHasATest(t *testing.T) {
	paths, err := filepath.Glob("../../examples/*.yaml")
	for i := range paths {
		paths[i] = filepath.Base(paths[i])
	}
	tested := []string{
		"android-tasks.yaml",
		"android.yaml",
		"batch.yaml",
		"devenv.yaml",
		"hello.yaml",
		"machine-network.yaml",
		"machine.yaml",
		"office-hours.yaml",
		"postgres.yaml",
	}
	if err != nil || !slices.Equal(paths, tested) {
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

func TestPostgresExample(t *testing.T) {
	s := shared(t)
	const reference = kit.PostgresImage
	s.Must(cluster.LoadPostgres(s.Ctx))
	s.Kube("create", "secret", "generic", "db", "--from-literal=password=own-password")
	s.Apply(strings.NewReplacer("postgres:17", reference, "after: 30m", "after: 3s").Replace(s.example("postgres.yaml")))
	s.Kube("run", "client", "--image="+reference, "--env=PGPASSWORD=own-password",
		"--command", "--", "sh", "-c", "trap exit TERM; sleep 3600 & wait")
	s.Kube("wait", "pod/client", "--for=condition=Ready", "--timeout=2m")
	s.awaitReady(s.client(nil), "db", 5432)
	psql := func(statement string) string {
		return s.Kube("exec", "client", "--", "psql", "-h", "db", "-U", "postgres", "-Atc", statement)
	}
	psql("create table notes as select 'written before the sleep' as note")
	s.AwaitState("db", v1alpha1.StateAsleep)
	s.Contains(psql("select note from notes"), "written before the sleep")
}

func TestNoExampleHasASecret(t *testing.T) {
	documents, err := manifest.ReadAll([]string{"../../examples"}, nil)
	if len(documents) == 0 {
		t.Fatal(err)
	}
	for _, document := range documents {
		if document.GetKind() == "Secret" {
			t.Errorf("%s would be in use, and known to all", document)
		}
	}
}
