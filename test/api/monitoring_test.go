//go:build linux

package api

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"dormouse.dev/dormouse/deploy"
	"dormouse.dev/dormouse/test/internal/kit"
)

func TestAlertsAndTheDashboard(t *testing.T) {
	s := shared(t)
	read := func(name string) []byte {
		text, err := deploy.Files.ReadFile(deploy.ChartDir + "/files/monitoring/" + name)
		s.Must(err)
		return text
	}
	s.Text(kit.Output(plane.Command(s.Ctx, plane.Path(kit.Promtool), "test", "rules", "testdata/alerts.yaml")))

	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	s.Must(json.Unmarshal(read("dashboard.json"), &dashboard))
	queries := "groups:\n- name: dashboard\n  rules:\n"
	for i, panel := range dashboard.Panels {
		for j, target := range panel.Targets {
			queries += fmt.Sprintf("  - {record: panel_%d_%d, expr: %q}\n", i, j, target.Expr)
		}
	}
	path := filepath.Join(t.TempDir(), "queries.yaml")
	s.Must(os.WriteFile(path, []byte(queries), 0o600))
	s.Text(kit.Output(plane.Command(s.Ctx, plane.Path(kit.Promtool), "check", "rules", path)))

	// Some series are there only once something has slept and woken.
	call := newCaller(s).send(asleep(s, "web", "image: web, port: 80, sleep: {after: 1h}"), "hi")
	runEcho(s, "web")
	s.Text(call.answer())
	asleep(s, "other", "image: web, port: 80, sleep: {after: 1h}")
	named := regexp.MustCompile(
		`(dormouse|controller_runtime)_\w+|leader_election\w+\{.*?\}`).FindAllString(queries+string(read("alerts.yaml")), -1)
	s.Eventually(func() error {
		var exposed string
		for _, server := range []*kit.Server{controller, gateways[0], gateways[1]} {
			exposed += s.Text(kit.Fetch(s.Ctx, http.DefaultClient, http.MethodGet, server.MetricsURL()))
		}
		for _, name := range named {
			if !strings.Contains(exposed, "\n"+name) {
				return fmt.Errorf("no server has the metric %s", name)
			}
		}
		return nil
	})
}
