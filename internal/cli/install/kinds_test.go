package install

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/common/util"
	"helm.sh/helm/v4/pkg/engine"
	admissionv1 "k8s.io/api/admissionregistration/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/crds"
	"dormouse.dev/dormouse/internal/reconcile/kinds"
)

// These tests check the chart against the table of kinds, so that nothing a new kind needs is left out in silence.

type chartObject struct {
	Kind     string              `json:"kind"`
	Metadata metav1.ObjectMeta   `json:"metadata"`
	Rules    []rbacv1.PolicyRule `json:"rules"`
	Spec     struct {
		MatchConstraints admissionv1.MatchResources `json:"matchConstraints"`
	} `json:"spec"`
}

// render returns the chart's objects by "Kind/name", with only those families on.
func render(t *testing.T, on ...kinds.Family) map[string]chartObject {
	t.Helper()
	content, err := loadChart()
	if err != nil {
		t.Fatal(err)
	}
	families := Values{}
	for _, kind := range kinds.All {
		if kind.Family != kinds.Core {
			families[string(kind.Family)] = slices.Contains(on, kind.Family)
		}
	}
	release := common.ReleaseOptions{Name: "dormouse", Namespace: "dormouse-system"}
	values, err := util.ToRenderValues(content, Values{"families": families, "image": "example.com/dormouse"}, release, nil)
	if err != nil {
		t.Fatal(err)
	}
	files, err := engine.Render(content, values)
	if err != nil {
		t.Fatal(err)
	}
	objects := map[string]chartObject{}
	for name, text := range files {
		if !strings.HasSuffix(name, ".yaml") {
			continue
		}
		for document := range strings.SplitSeq(text, "\n---\n") {
			var object chartObject
			if err := yaml.Unmarshal([]byte(document), &object); err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			objects[object.Kind+"/"+object.Metadata.Name] = object
		}
	}
	return objects
}

// granted returns those of our resources on which role allows verb, and that end in suffix.
func granted(role chartObject, verb, suffix string) (resources []string) {
	for _, rule := range role.Rules {
		if !slices.Contains(rule.APIGroups, v1alpha1.GroupVersion.Group) || !slices.Contains(rule.Verbs, verb) {
			continue
		}
		for _, resource := range rule.Resources {
			if name, ok := strings.CutSuffix(resource, suffix); ok && !strings.Contains(name, "/") && !slices.Contains(resources, name) {
				resources = append(resources, name)
			}
		}
	}
	return resources
}

func expectKinds(t *testing.T, what string, got []string, matches func(kinds.Kind) bool) {
	t.Helper()
	var want []string
	for _, kind := range kinds.Where(matches) {
		want = append(want, kind.Resource())
	}
	if diff := cmp.Diff(want, got, cmpopts.SortSlices(strings.Compare), cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-table +chart):\n%s", what, diff)
	}
}

func TestEveryCRDHasARow(t *testing.T) {
	all, err := crds.All()
	if err != nil {
		t.Fatal(err)
	}
	var resources []string
	for _, crd := range all {
		resources = append(resources, crd.Spec.Names.Plural)
	}
	expectKinds(t, "CRDs", resources, func(kinds.Kind) bool { return true })
	for _, kind := range kinds.All {
		got := fmt.Sprintf("%T", kind.List)
		want := fmt.Sprintf("%TList", kind.Object)
		if got != want {
			t.Errorf("the list of %s is a %s", kind.Name(), got)
		}
	}
}

func TestTheRolesFollowTheTableForEachFamily(t *testing.T) {
	seen := map[kinds.Family]bool{kinds.Core: true}
	for _, row := range kinds.All {
		if seen[row.Family] {
			continue
		}
		seen[row.Family] = true
		t.Run(string(row.Family), func(t *testing.T) {
			objects := render(t, row.Family)
			inFamily := func(kind kinds.Kind) bool { return kind.Family == row.Family }

			edit := objects["ClusterRole/dormouse-edit"]
			expectKinds(t, "what editors may update", granted(edit, "update", ""), func(kind kinds.Kind) bool {
				return inFamily(kind) && kind.Author == kinds.Users
			})
			expectKinds(t, "what editors may connect to", granted(edit, "create", "/connect"), func(kind kinds.Kind) bool {
				return inFamily(kind) && kind.Backend != nil
			})
			expectKinds(
				t,
				"what wakers may wake",
				granted(objects["ClusterRole/dormouse-waker"], "patch", "/status"),
				func(kind kinds.Kind) bool {
					return inFamily(kind) && kind.Sleeps()
				},
			)

			controller := objects["ClusterRole/dormouse-controller"]
			controller.Rules = append(controller.Rules, objects["Role/dormouse-controller"].Rules...)
			expectKinds(t, "what the controller may watch", granted(controller, "watch", ""), func(kind kinds.Kind) bool {
				return inFamily(kind) || kind.Family == kinds.Core && !kind.Unwatched
			})
			for _, kind := range kinds.Where(inFamily) {
				if kind.Sleeps() && !slices.Contains(granted(controller, "update", "/status"), kind.Resource()) {
					t.Errorf("the controller may not update %s/status", kind.Resource())
				}
				if kind.HasFinalizer && !slices.Contains(granted(controller, "patch", ""), kind.Resource()) {
					t.Errorf("the controller may not put its finalizer on %s", kind.Resource())
				}
			}
		})
	}
}

func TestAnUninstallMayRemoveEveryFinalizer(t *testing.T) {
	role := render(t)["ClusterRole/dormouse-finalizers"]
	expectKinds(t, "what the uninstall may patch", granted(role, "patch", ""), func(kind kinds.Kind) bool { return kind.HasFinalizer })
}

// Users may write the status of whatever sleeps, in order to wake it. Without the policy they could write all of it.
func TestThePolicyGuardsEveryStatusThatUsersMayWrite(t *testing.T) {
	policy := render(t)["ValidatingAdmissionPolicy/dormouse-status"]
	guarded := policy.Spec.MatchConstraints.ResourceRules[0].Resources
	for _, kind := range kinds.Sleeping() {
		if !slices.Contains(guarded, kind.Resource()+"/status") {
			t.Errorf("the policy dormouse-status leaves out %s/status", kind.Resource())
		}
	}
}
