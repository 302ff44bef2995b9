//go:build linux

package e2e

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/test/internal/kit"
	"dormouse.dev/dormouse/test/internal/manual"
)

// It runs the guide's commands as they stand, but for the first few, which start the cluster.
func TestTheFirstHour(t *testing.T) {
	kit.Slow(t, "it follows a whole page of the manual")
	s := shared(t)
	guide, err := manual.Read("../../docs/first-hour.md")
	s.Must(err)
	folder := t.TempDir()
	path := os.Getenv("PATH")
	s.Must(errors.Join(
		os.CopyFS(folder+"/examples", os.DirFS("../../examples")),
		os.CopyFS(folder+"/charts", os.DirFS("../../charts")),
		os.WriteFile(folder+"/shop.yaml", []byte(guide.In("yaml")[0]), 0o644),
	))
	for _, program := range []string{s.Dormouse, s.Path(programs.Kubectl), s.Path(kit.Helm), s.Path(kit.Curl)} {
		path = filepath.Dir(program) + ":" + path
	}
	shell := s.Command(s.Ctx, "bash", "-euxc", strings.Join(guide.In("sh")[1:], ""))
	shell.Dir = folder
	shell.Env = append(shell.Env, "PATH="+path)
	shell.WaitDelay = time.Second
	s.Contains(
		s.Text(kit.Output(shell)),
		"starts after cache, db",
		"(cache) (db #1)",
		"Asleep",
		"Hello from hello-",
		"connection from",
		"friday",
		"kube-system",
		"19 restarts in 3 pods",
	)
}
