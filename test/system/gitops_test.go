//go:build linux

package system

import (
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/fluxcd/cli-utils/pkg/kstatus/status"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

// examples gives the files that go together, and commands that put them to rest. With no node, a Devenv never gets as far as a sleep.
var examples = []struct{ files, rest string }{
	{"hello.yaml batch.yaml postgres.yaml", "sleep app/hello, sleep app/db"},
	{"office-hours.yaml devenv.yaml", "suspend devenv/mine"},
	{"android.yaml android-tasks.yaml", ""},
	{"android.yaml", "sleep device/pixel"},
	{"doze/catalog.yaml", "sleep app/catalog"},
	{"machine.yaml machine-network.yaml", "sleep vm/box"},
	{"flows/morning.yaml flows/previews.yaml flows/report.yaml module/flow.yaml", ""},
	{"ci/class.yaml", ""},
	{"preview/flow.yaml preview/template.yaml", ""},
}

const examplesDir = "../../examples/"

func TestEveryExampleIsListed(t *testing.T) {
	_ = filepath.WalkDir(examplesDir, func(path string, _ fs.DirEntry, err error) error {
		listed := func(group struct{ files, rest string }) bool {
			return slices.Contains(strings.Fields(group.files), strings.TrimPrefix(path, examplesDir))
		}
		if err != nil || strings.HasSuffix(path, ".yaml") && !slices.ContainsFunc(examples, listed) {
			t.Errorf("%s is not applied here: %v", path, err)
		}
		return nil
	})
}

func TestApplyingAnExampleAgainChangesNothing(t *testing.T) {
	kit.Slow(t, "it waits for every example to settle")
	t.Parallel()
	for i, group := range examples {
		t.Run(fmt.Sprint(i), func(t *testing.T) {
			s := shared(t)
			s.Kube("label", "namespace", s.Name, "dormouse.dev/android=true")
			files := "--filename=" + examplesDir + strings.Join(strings.Fields(group.files), ","+examplesDir)
			unchanged := func() {
				t.Helper()
				s.awaitKstatus()
				const generations = "jsonpath={.items[*].metadata.generation}"
				before := s.Kube("get", "dormouse", "-o", generations)
				// It exits with 1 if there is a difference.
				s.Kube("diff", files)
				s.Kube("apply", files)
				s.Kube("apply", "--server-side", "--dry-run=server", files)
				if after := s.Kube("get", "dormouse", "-o", generations); after != before {
					t.Errorf("the generations were %s, and are %s", before, after)
				}
			}
			s.Kube("apply", files)
			unchanged()
			if group.rest == "" {
				return
			}
			for command := range strings.SplitSeq(group.rest, ", ") {
				s.Text(s.Run(strings.Fields(command)...))
			}
			unchanged()
		})
	}
}

// awaitKstatus waits until every object that the controller reports on has been seen, and checks that Flux would read
// each as its conditions say.
func (s space) awaitKstatus() {
	s.T.Helper()
	s.Eventually(func() error {
		objects, err := kit.ListAll(s.Ctx, s, s.Name, kit.OurKinds)
		for _, found := range objects {
			empty, _ := s.Scheme().New(found.GroupVersionKind())
			typed, reports := empty.(v1alpha1.Object)
			if !reports {
				continue
			}
			s.Must(runtime.DefaultUnstructuredConverter.FromUnstructured(found.Object, typed))
			common := typed.GetCommonStatus()
			want := status.InProgressStatus
			switch {
			case found.GetKind() == "FlowNode":
				// No module runs here.
			case common.ObservedGeneration != found.GetGeneration():
				return fmt.Errorf("%s has not been seen", kit.NameOf(&found))
			case meta.IsStatusConditionTrue(common.Conditions, v1alpha1.ConditionReady):
				want = status.CurrentStatus
			case meta.IsStatusConditionTrue(common.Conditions, v1alpha1.ConditionStalled):
				want = status.FailedStatus
			}
			if sleeper, sleeps := typed.(v1alpha1.Sleepable); sleeps && sleeper.GetPowerStatus().State == v1alpha1.StateAsleep {
				want = status.CurrentStatus
			}
			if read, err := status.Compute(&found); err != nil || read.Status != want {
				s.T.Fatalf("kstatus reads %s as %+v, want %s: %v", kit.NameOf(&found), read, want, err)
			}
		}
		return err
	})
}

func TestKstatusReadsWhatCannotWorkAsFailed(t *testing.T) {
	s := shared(t)
	s.Kube("label", "namespace", s.Name, "dormouse.dev/android=true")
	for kind, spec := range map[string]string{
		"Application":         "workloadRef: {kind: Deployment, name: missing}",
		"RedroidInstance":     phone + "diffDataPVC: missing",
		"RedroidTask":         onData,
		"Instance":            guest + "instanceTypeRef: {name: missing}",
		"Disk":                "resources: {storage: 1Mi}, typeRef: {name: missing}",
		"Subnet":              "networkRef: {name: missing}, cidrs: [10.0.0.0/24]",
		"Devenv":              "k8sVersion: v1.20.0",
		"Flow":                "nodes: [{name: a, component: signal}], edges: [{from: 'a:out', to: 'missing:in'}]",
		"FlowSignal":          "flow: missing, node: a",
		"EnvironmentTemplate": "members: [{name: a, needs: [missing], object: {apiVersion: v1, kind: ConfigMap}}]",
		"Environment":         "template: missing",
	} {
		name := strings.ToLower(kind)
		s.Object(kind, name, spec)
		s.Eventually(func() error {
			found := named(s.Name, kind+"/"+name)
			s.Must(s.Get(s.Ctx, s.Key(name), found))
			if read, err := status.Compute(found); err != nil || read.Status != status.FailedStatus {
				return fmt.Errorf("kstatus reads the %s as %+v: %w", kind, read, err)
			}
			return nil
		})
	}
}
