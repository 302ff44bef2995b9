//go:build linux

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

// laterChart returns a copy of the chart in which Applications have one more column.
func (s space) laterChart() string {
	chart := s.T.TempDir()
	s.Must(os.CopyFS(chart, os.DirFS("../../deploy/chart")))
	path := filepath.Join(chart, "files/crds/dormouse.dev_applications.yaml")
	crd, err := os.ReadFile(path)
	const columns = "additionalPrinterColumns:\n"
	s.Must(os.WriteFile(
		path,
		[]byte(strings.Replace(s.Text(string(crd), err), columns, columns+"    - {name: Later, type: string, jsonPath: .spec.image}\n", 1)),
		0o644,
	))
	return chart
}

func TestAnUpgradeUpdatesTheCRDsAndDisturbsNoWorkload(t *testing.T) {
	kit.Slow(t, "it rolls every server out again")
	s := alone(t)
	s.Must(s.AllowAndroid(s.Ctx, s.Name))
	s.login()
	s.Device("pixel", phone+"index: 0")
	s.Device("resting", phone+"index: 1, sleep: {after: 1h}")
	s.Object("Devenv", "mine", "sleep: {after: 1h}")
	s.App("sleeper", web)
	from := s.client(nil)
	s.start(from, "web", web)
	s.awaitCluster("mine")
	s.Kube("wait", "--for=condition=Ready", "--timeout=2m", "dormouse", "--all")
	s.sleep("sleeper")
	s.sleep("resting")
	describe := func() string {
		machine, err := kit.GuestProcess(s.Text(s.Field("instance/box", ".status.id")))
		s.Must(err)
		return fmt.Sprint(machine, "\n",
			s.Kube("get", "pods", "-o",
				`jsonpath={range .items[*]}{.metadata.name} {.metadata.uid} {.status.containerStatuses[*].containerID}{"\n"}{end}`),
			s.Kube("get", "dormouse", "-o", `jsonpath={range .items[*]}{.metadata.name} {.status.state} {.status.since}{"\n"}{end}`))
	}
	before := describe()

	// With one more file, the image has another digest, and so another name.
	archive := filepath.Join(t.TempDir(), "later.tar")
	later := strings.TrimSpace(s.Text(s.Run("image", "save", archive, "--add", s.Path(kit.Busybox))))
	s.Text(s.Run("image", "load", archive))
	s.duringTraffic(from, "web", func() {
		s.Text(kit.Output(s.Command(
			s.Ctx,
			s.Path(kit.Helm),
			"upgrade",
			"dormouse",
			s.laterChart(),
			"-n",
			kit.System,
			"--reuse-values",
			"--set=image="+later,
		)))
		s.system("rollout", "status", "deployments,daemonsets")
		s.awaitSystemPods("gateway", 2)
		s.awaitSystemPods("controller", 2)
	})
	s.Contains(s.system("get", "deployment/dormouse-controller", "-o", "wide"), later)
	s.Contains(s.Kube("get", "applications"), "LATER")

	// The new leader has been through what there was once it has dealt with something newer.
	s.Object("Network", "later", "")
	s.AwaitReady("network/later", v1alpha1.ReasonAvailable)
	s.Kube("delete", "network/later")
	s.staysAsleep("sleeper")
	if after := describe(); after != before {
		t.Errorf("before the upgrade:\n%s\nand after:\n%s", before, after)
	}
	s.get(from, "sleeper:8080/")
}
