//go:build linux

package system

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

const controllerAccount = "system:serviceaccount:" + kit.System + ":dormouse-controller"

func (s space) helm(args ...string) string {
	s.T.Helper()
	return s.Text(kit.Output(s.Command(context.WithoutCancel(s.Ctx), s.Path(kit.Helm), append(args, "-n", kit.System)...)))
}

// reinstall has the real helm change some values, and starts the controller as the chart then would.
func (s space) reinstall(values string) {
	s.T.Helper()
	upgrade := func(values ...string) {
		controller.Stop()
		s.helm(append([]string{
			"upgrade",
			"dormouse",
			"../../deploy/chart",
			"--reset-values",
			"--set=image=never-run",
		}, append(everyFamily, values...)...)...)
		s.startController()
	}
	// Other tests may have left objects in namespaces that are still being deleted.
	upgrade("--set="+values, "--set=abandon={applications,android,machines,devenvs,flows,environments}")
	s.T.Cleanup(func() { upgrade() })
}

func TestAFamilyThatIsOffHasNoRightsAndNoNewObjects(t *testing.T) {
	s := alone(t)
	families := map[string]string{
		"applications": "applications",
		"android":      "redroid",
		"machines":     "disks",
		"devenvs":      "devenvs",
		"flows":        "flow",
		"environments": "environment",
	}
	render := func(values string) (roles string) {
		for document := range strings.SplitSeq(
			s.helm(append([]string{"template", "../../deploy/chart", "--no-hooks", "--set=image=x"}, append(everyFamily, values)...)...),
			"\n---\n",
		) {
			// An uninstall must look at what a family has left behind.
			if head, rules, _ := strings.Cut(document, "\nrules:"); !strings.Contains(head, "name: dormouse-uninstall") {
				roles += rules
			}
		}
		return roles
	}
	var allOff []string
	for family, word := range families {
		allOff = append(allOff, "families."+family+"=false")
		if !strings.Contains(render("--set=image=x"), word) || strings.Contains(render("--set=families."+family+"=false"), word) {
			t.Errorf("rights to %s do not follow families.%s", word, family)
		}
	}

	s.reinstall(strings.Join(allOff, ","))
	for _, right := range []string{
		"get secrets",
		"create pods",
		"create deployments",
		"create jobs",
		"impersonate serviceaccounts",
		"create rolebindings",
	} {
		if s.may(controllerAccount, right) {
			t.Errorf("with no family, the controller may %s", right)
		}
	}
	for family, manifest := range map[string]string{
		"applications": object("Application", "a", "image: a"),
		"flows":        object("Flow", "a", signals),
		"machines":     lan,
	} {
		s.Eventually(s.refuses(manifest, "--set families."+family+"=true"))
	}
}

func TestThePlainManifestsCanBeDeletedWithoutTheCRDs(t *testing.T) {
	s := shared(t)
	manifests := s.helm("template", "dormouse", "../../deploy/chart", "--no-hooks", "--set=image=x")
	doomed := s.Text(s.Kubectl(s.Ctx, manifests, "delete", "--dry-run=client", "-f", "-", "-l", "!dormouse.dev/keep", "-o", "name"))
	s.Contains(doomed, "deployment.apps/dormouse-gateway", "validatingadmissionpolicy")
	if strings.Contains(doomed, "customresourcedefinition") {
		t.Errorf("it would delete:\n%s", doomed)
	}
}

func (s space) refuses(manifest, why string) func() error {
	return func() error {
		err := kit.ApplyYAML(s.Ctx, s.Access, s.Name, manifest, client.DryRunAll)
		if !strings.Contains(fmt.Sprint(err), why) {
			return fmt.Errorf("want a refusal with %q, got: %w", why, err)
		}
		return nil
	}
}

func TestOnlyTheWatchedNamespacesAreTouched(t *testing.T) {
	kit.Slow(t, "it installs again with other values")
	s := alone(t)
	outside := alone(t, "outside")
	doomed := alone(t, "doomed")
	s.reinstall("watchNamespaces={" + s.Name + "," + doomed.Name + "}")
	s.furnish()
	s.Contains(s.in("box", "echo reached"), "reached")
	outside.Eventually(outside.refuses(object("Application", "a", "image: a"), "watchNamespaces"))
	for _, right := range []string{"get secrets", "create pods", "list services", "impersonate serviceaccounts"} {
		if !s.may(controllerAccount, right) || outside.may(controllerAccount, right) {
			t.Errorf("the right to %s does not follow watchNamespaces", right)
		}
	}

	// A namespace's bindings go with it. Its deletion finishes all the same, and the next controller does without it.
	doomed.Apply(join(lan, object("Devenv", "mine", "")))
	doomed.AwaitText("devenv/mine", ".metadata.finalizers", "dormouse.dev")
	doomed.deleteNamespace()
	controller.Stop()
	s.startController()
	s.Object("Network", "later", "")
	s.AwaitReady("network/later", v1alpha1.ReasonAvailable)
	s.Must(s.NewNamespace(s.Ctx, doomed.Name))
}
