//go:build linux

package system

import (
	"strings"
	"testing"

	"dormouse.dev/dormouse/test/internal/kit"
)

func TestHelm3And4InstallTheChartAndRefuseToAbandonObjects(t *testing.T) {
	t.Parallel()
	for name, helm := range map[string]string{"3": helm3, "4": tools.Path(kit.Helm)} {
		t.Run(name, func(t *testing.T) {
			if name == "3" {
				kit.Slow(t, "it starts another control plane")
			}
			plane, err := kit.StartBarePlane(t.Context(), tools)
			if err != nil {
				t.Fatal(err)
			}
			t.Cleanup(plane.Stop)
			s := kit.NewSpace(t, plane.Access)
			upgrade := func(args ...string) error {
				common := []string{"upgrade", "--install", "dormouse", "../../deploy/chart", "-n", kit.System, "--create-namespace"}
				_, err := kit.Output(s.Command(s.Ctx, helm, append(common, args...)...))
				return err
			}
			s.Must(upgrade("--set=image=first,families.machines=true"))
			disk := object("Disk", "data", "resources: {storage: 1Gi}")
			s.Eventually(func() error { return kit.ApplyYAML(s.Ctx, s.Access, s.Name, disk) })

			s.Refused(upgrade("--set=image=second"), "switch off the family machines", "Disk "+s.Name+"/data", "--reset-then-reuse-values")
			s.Must(upgrade("--reset-then-reuse-values", "--set=image=second"))
			s.Contains(s.Kube("get", "-n", kit.System, "deployment/dormouse-controller", "-o", "yaml"), "--image=second", "--machines=true")
			s.Refused(upgrade("--reset-then-reuse-values", "--set=watchNamespaces={default}"), "stop watching the namespace "+s.Name)
			s.Must(upgrade("--set=image=second,abandon={machines}"))
		})
	}
}

func TestTheChartFitsOtherPlatforms(t *testing.T) {
	s := shared(t)
	render := func(args ...string) string {
		return s.helm(append([]string{"template", "../../deploy/chart", "--set=image=registry.example.com/dormouse:1-arm64"}, args...)...)
	}
	plain := render()
	s.Contains(plain, `"kubernetes.io/arch":"arm64"`, "endpointslices/restricted", "system:authenticated")
	if strings.Contains(plain, "--openshift") {
		t.Error("a plain cluster is taken for OpenShift")
	}
	s.Contains(render("--api-versions=security.openshift.io/v1"), "--openshift")
	narrowed := render(kit.MachinesOn, "--set=users.groups={developers},controller.podAnnotations.a=b,gateway.podLabels.c=d")
	s.Contains(narrowed, `"name":"developers"`, `annotations: {"a":"b"}`, `"c":"d"`)
	if strings.Contains(narrowed, `"name":"system:authenticated"`) || strings.Contains(narrowed, "name: system:authenticated") {
		t.Error("a binding to every user is left")
	}
}
