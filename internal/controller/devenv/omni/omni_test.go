package omni

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/controller/devenv"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

func TestRender(t *testing.T) {
	const token = "ghp_0123456789"
	with := func(extra string) string { return strings.Replace(plainTemplate, "talos:", extra+"\ntalos:", 1) }
	header := with(`patches: [{inline: {header: "Bearer {{ .GitHubToken }}", mode: 0o644}}]`)
	for name, c := range map[string]struct{ text, token, want string }{
		"marks its owner":       {plainTemplate, "", "dormouse.dev/owner: Devenv/team/mine"},
		"keeps other marks":     {with("annotations: {a: b}"), "", "{a: b, dormouse.dev/owner:"},
		"has GPUs":              {plainTemplate, "", "name: gpus"},
		"drops empty documents": {plainTemplate + "---\n", "", `- "g"`},
		"not opted in":          {header, "", `"Bearer ", mode: 0o644`},
		"opted in":              {header, token, `"Bearer ` + token + `"`},
		"a line end":            {header, token + "\nkind: Workers", "only letters, digits"},
		"a quote":               {header, token + `", a: "b`, "only letters, digits"},
		"odd but unused":        {plainTemplate, token + " x", "kind: Cluster"},
		"an error quotes it":    {"{{ range .GitHubToken }}{{ end }}", token, "iterate over ***"},
		"no template":           {"{{ .Name", "", "unclosed action"},
		"an unknown value":      {"{{ .Title }}", "", "can't evaluate field Title"},
		"no YAML":               {"a: [", "", "yaml:"},
		"another cluster":       {strings.Replace(plainTemplate, "{{ .Name }}", "theirs", 1), "", "must be {{ .Name }}"},
		"two clusters":          {plainTemplate + "---\n{kind: Cluster, name: mine}", "", "one Cluster"},
		"leaves out the GPUs":   {strings.Replace(plainTemplate, "{{ .Gpus }}", "", 1), "", "no Workers has {{ .Gpus }}"},
	} {
		t.Run(name, func(t *testing.T) {
			v := &values{
				Name: "mine", K8sVersion: "v1.34.3", TalosVersion: "v1.11.0", owner: "Devenv/team/mine",
				machines: map[v1alpha1.Pool][]string{v1alpha1.PoolControl: {"c"}, v1alpha1.PoolWorker: {"w"}, v1alpha1.PoolGPU: {"g"}},
			}
			if c.token != "" {
				v.credentials = map[devenv.Integration]map[string][]byte{devenv.GitHub: {"token": []byte(c.token)}}
			}
			text, err := v.render("test", c.text)
			got := string(text)
			if err != nil {
				got = err.Error()
				if strings.Contains(got, token) {
					t.Errorf("the error has the token: %s", got)
				}
			}
			if !strings.Contains(got, c.want) {
				t.Errorf("want %q in:\n%s", c.want, got)
			}
		})
	}
}

func TestAnUpgradeWaitsForTheLast(t *testing.T) {
	for _, c := range []struct{ asked, given, served, want string }{
		{"v1.33.0", "", "", "v1.33.0"},
		{"v1.34.0", "v1.33.0", "v1.33.0", "v1.34.0"},
		{"v1.35.0", "v1.34.0", "v1.33.0", "v1.34.0"},
		{"v1.34.1", "v1.34.0", "v1.33.0", "v1.34.1"},
	} {
		if got := nextVersion(c.asked, &v1alpha1.DevenvStatus{K8sVersion: c.given, ServedVersion: c.served}); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestFailuresOfOmnictl(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the scripts need a shell")
	}
	for name, c := range map[string]struct {
		script, reason, want string
		timeout              time.Duration
	}{
		"missing": {"", v1alpha1.ReasonProviderUnavailable, "image push --add", time.Minute},
		"slow":    {"exec /bin/sleep 60", v1alpha1.ReasonOmniUnavailable, "not finished in time", 100 * time.Millisecond},
		"down": {
			"echo 'Error: rpc error: code = Unavailable' >&2; exit 1",
			v1alpha1.ReasonOmniUnavailable,
			"being retried",
			time.Minute,
		},
		"tells": {
			`printf '[WARN] old\nError: line 3: ghp_012... for %s\nUsage:\n' $OMNI_SERVICE_ACCOUNT_KEY >&2; exit 1`,
			v1alpha1.ReasonOmniRefused,
			"trying: line 3: ***... for ***; correct",
			time.Minute,
		},
	} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			t.Setenv("PATH", dir)
			if c.script != "" {
				if err := os.WriteFile(filepath.Join(dir, "omnictl"), []byte("#!/bin/sh\n"+c.script+"\n"), 0o755); err != nil {
					t.Fatal(err)
				}
			}
			ctx, cancel := context.WithTimeout(t.Context(), c.timeout)
			defer cancel()
			_, err := omnictl{key: "service-key"}.run(ctx, call{doing: "trying", secrets: []string{"ghp_0123456789"}})
			problem, ok := errors.AsType[*health.Problem](err)
			if !ok || problem.Reason != c.reason || !strings.Contains(problem.Message, c.want) {
				t.Errorf("got %#v, want %s with %q", err, c.reason, c.want)
			}
		})
	}
}
