package rollout

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/yaml"
)

func TestTypedAndUnstructuredWorkloadsAreJudgedByTheirPods(t *testing.T) {
	const (
		twoUp     = "replicas: 2, readyReplicas: 2, availableReplicas: 2, "
		available = "{type: Available, status: 'True'}"
		rolledOut = "{type: Progressing, status: 'True', reason: NewReplicaSetAvailable}"
	)
	waiting := Status{Observed: true}
	complete := Status{Observed: true, Complete: true}
	for name, test := range map[string]struct {
		kind, spec, status string
		want               Status
	}{
		"rolled out": {
			"Deployment", "progressDeadlineSeconds: 600",
			twoUp + "updatedReplicas: 2, conditions: [" + available + "," + rolledOut + "]", complete,
		},
		"old pods only": {"Deployment", "", twoUp + "conditions: [" + available + "]", waiting},
		"paused with all pods up": {
			"Deployment", "paused: true, progressDeadlineSeconds: 600",
			twoUp + "updatedReplicas: 2, conditions: [" + available + "]", complete,
		},
		"past its deadline": {
			"Deployment", "", "conditions: [{type: Progressing, status: 'False', reason: ProgressDeadlineExceeded}]",
			Status{Observed: true, Overdue: true},
		},
		"over quota": {
			"Deployment", "", "conditions: [{type: ReplicaFailure, status: 'True', message: exceeded quota}]",
			Status{Observed: true, Refusal: "exceeded quota"},
		},
		"OnDelete with old pods":  {"StatefulSet", "updateStrategy: {type: OnDelete}", twoUp, complete},
		"OnDelete with no pod up": {"StatefulSet", "updateStrategy: {type: OnDelete}", "replicas: 2", waiting},
		"partition updated": {
			"StatefulSet",
			"updateStrategy: {rollingUpdate: {partition: 1}}",
			twoUp + "updatedReplicas: 1",
			complete,
		},
		"partition not yet updated": {"StatefulSet", "updateStrategy: {rollingUpdate: {partition: 1}}", twoUp, waiting},
	} {
		var typed client.Object = &appsv1.Deployment{}
		if test.kind == "StatefulSet" {
			typed = &appsv1.StatefulSet{}
		}
		manifest := "{apiVersion: apps/v1, kind: " + test.kind + ", metadata: {generation: 3}, spec: {replicas: 2, " + test.spec + "}, " +
			"status: {observedGeneration: 3, " + test.status + "}}"
		for _, workload := range []client.Object{typed, &unstructured.Unstructured{}} {
			if err := yaml.Unmarshal([]byte(manifest), workload); err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			if diff := cmp.Diff(test.want, Of(workload), cmpopts.IgnoreFields(Status{}, "Message")); diff != "" {
				t.Errorf("%s, as %T (-want +got):\n%s", name, workload, diff)
			}
			workload.SetGeneration(4)
			if got := Of(workload); got.Observed || got.Complete {
				t.Errorf("%s, as %T: after an edit, got %+v", name, workload, got)
			}
		}
	}
}
