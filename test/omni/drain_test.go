//go:build linux

package omni

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

// It runs alone, since it restarts the controller.
func TestDraining(t *testing.T) {
	s := alone(t)
	inside := kit.NewSpace(t, commonInside.Access)
	s.create("guarded", "workerReplicas: 1, drainTimeout: 1s")
	s.create("neighbour", "workerReplicas: 1")
	node := s.ready("guarded").Status.Workers[0].Name
	dead := s.ready("neighbour").Status.Workers[0]
	pod := func(name, metadata string) {
		inside.Apply(fmt.Sprintf(
			"{apiVersion: v1, kind: Pod, metadata: {name: %s, %s}, spec: {nodeName: %s, terminationGracePeriodSeconds: 0, containers: "+
				"[{name: a, image: a}]}}",
			name, metadata, node))
		inside.Kube(
			"patch",
			"pod",
			name,
			"--subresource=status",
			"-p",
			`{"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}`,
		)
	}
	pod("free", "")
	pod("database", "labels: {app: database}")
	pod("agent", "ownerReferences: [{apiVersion: apps/v1, kind: DaemonSet, name: agent, uid: a, controller: true}]")
	inside.Apply(
		"{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: database}, spec: {minAvailable: 1, selector: " +
			"{matchLabels: {app: database}}}}")
	inside.Kube(
		"patch",
		"pdb",
		"database",
		"--subresource=status",
		"-p",
		`{"status": {"observedGeneration": 1, "currentHealthy": 1, "desiredHealthy": 1, "expectedPods": 1}}`,
	)

	s.Kube("scale", "devenv", "guarded", "--replicas=0")
	s.await("guarded", v1alpha1.ReasonDrainBlocked, "/database, which a disruption budget protects")
	inside.Gone("free", &corev1.Pod{})
	inside.AwaitField("node/"+node, ".spec.unschedulable", "true")

	s.Kube("scale", "devenv", "guarded", "--replicas=1")
	equal(s, "the worker that is called back", s.ready("guarded").Status.Workers[0].Name, node)
	inside.AwaitField("node/"+node, ".spec.unschedulable", "")

	s.Kube("scale", "devenv", "guarded", "--replicas=0")
	s.await("guarded", v1alpha1.ReasonDrainBlocked)
	omni.with(func() { omni.machines[dead.UID].connected = false })
	s.Must(startController(s.Ctx))
	s.Must(s.change("neighbour", "joinTimeout: 1h"))
	s.await("neighbour", v1alpha1.ReasonBooting, "1 of its 2 machines healthy")
	s.Kube("scale", "devenv", "neighbour", "--replicas=0")
	s.ready("neighbour")
	equal(s, "the neighbour's dead machine", len(omni.lines("forgot "+dead.Name)), 1)
	s.AwaitField("devenv/guarded", ".status.pendingDeletion[*].name", node)
	equal(s, "the blocked node's history", fmt.Sprint(omni.lines(" "+node)), "[booted "+node+"]")

	inside.Kube("delete", "pdb", "database")
	s.Must(s.change("guarded", "drainTimeout: 1h"))
	equal(s, "pending", len(s.ready("guarded").Status.PendingDeletion), 0)
	equal(s, "the pods that stayed", inside.Kube("get", "pods", "-o", "name"), "pod/agent\n")
	inside.Gone(node, &corev1.Node{})
	equal(s, "the machine", len(omni.lines("forgot "+node)), 1)
	equal(s, "two claims and two records", len(s.holdings()), 4)
}
