//go:build linux

package omni

import (
	"fmt"
	"testing"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

func compositionOf(node v1alpha1.DevenvNode) (name string) {
	omni.with(func() { name = omni.machines[node.UID].composition })
	return name
}

// lend adds a machine to the warm pool. The test must run alone, since any Devenv would take it.
func (s space) lend(host, talos string) string {
	id := omni.boot(host)
	omni.with(func() {
		omni.machines[id].talos = talos
		omni.machines[id].labels = map[string]string{"dormouse.dev/lend": ""}
	})
	s.T.Cleanup(func() { omni.with(func() { delete(omni.machines, id) }) })
	// The controller goes by an answer of Omni's for two seconds, unless it is new.
	s.Must(startController(s.Ctx))
	return id
}

func (s space) awaitHistory(line string) {
	s.T.Helper()
	s.Eventually(func() error {
		if len(omni.lines(line)) == 0 {
			return fmt.Errorf("the history has no %q", line)
		}
		return nil
	})
}

// useShipped runs a cluster on the compositions whose names start with prefix.
func (s space) useShipped(name, prefix string) {
	s.create(name, "ctrlReplicas: 3, gpuReplicas: 1")
	status := s.ready(name).Status
	for _, node := range status.ControlPlane {
		equal(s, "the control plane's composition", compositionOf(node), prefix+"google")
		equal(s, "its host name", node.Hostname, node.Name)
	}
	equal(s, "the GPU's composition", compositionOf(status.GPUs[0]), prefix+"google-gpu")
	s.remove(name)
	equal(s, "machines destroyed", len(omni.lines("destroyed "+name)), 4)
	equal(s, "machines forgotten", len(omni.lines("forgot "+name)), 4)
	equal(s, "what is left", fmt.Sprint(s.holdings()), "[]")
}

func TestTheShippedCompositionsOnCrossplane1(t *testing.T) {
	shared(t).useShipped("claimed", "dormouse-")
}

func TestTheShippedCompositionsOnCrossplane2(t *testing.T) {
	s := alone(t)
	// The chart would grant this for the group in its values.
	s.Kube("patch", "-n", claimsNamespace, "role", "dormouse-omni", "--type=json", "-p",
		`[{"op": "add", "path": "/rules/0/apiGroups/-", "value": "`+compositeKind.Group+`"}]`)
	s.Must(startControllerFor(s.Ctx, compositeKind.Group))
	defer func() { s.Must(startController(s.Ctx)) }()
	s.useShipped("namespaced", "second-")
}

func TestNoCompositionIsPickedAtRandom(t *testing.T) {
	s := shared(t)
	create := func(name, spec string) {
		s.Object("Devenv", name, "provider: omni, cloudProvider: other, k8sVersion: v1.33.1, "+spec)
	}
	for _, size := range []string{"small", "big"} {
		s.Must(kit.ApplyYAML(s.Ctx, plane, "", plainComposition("other-"+size, "provider: other, nodetype: "+size)))
	}
	create("unclear", "")
	create("unknown", "ctrlSelector: huge")
	create("selected", "ctrlSelector: small")
	s.await("unclear", v1alpha1.ReasonNoComposition, "other-big, other-small", "selector")
	s.await("unknown", v1alpha1.ReasonNoComposition, "provider=other,nodetype=huge")
	equal(s, "machines", len(omni.lines("booted unclear"))+len(omni.lines("booted unknown")), 0)
	equal(s, "the composition", compositionOf(s.ready("selected").Status.ControlPlane[0]), "other-small")
}

func TestAWarmMachineOfANewerTalosIsLeftAlone(t *testing.T) {
	s := alone(t)
	newer := s.lend("pool-base-newer", "v1.8.0")
	s.create("older", "")
	equal(s, "whether it is borrowed", s.ready("older").Status.ControlPlane[0].Borrowed, false)
	s.remove("older")

	// Omni refuses this version of Kubernetes, so the machine is reserved and has not joined when its Talos stops fitting.
	s.Object("Devenv", "edited", "provider: omni, cloudProvider: google, k8sVersion: v1.33.99, talosVersion: v1.8.0")
	equal(s, "its machine", s.await("edited", v1alpha1.ReasonOmniRefused).Status.ControlPlane[0].UID, newer)
	s.Must(s.change("edited", "k8sVersion: v1.33.1, talosVersion: v1.7.6"))
	equal(s, "whether it is still borrowed", s.ready("edited").Status.ControlPlane[0].Borrowed, false)
	equal(s, "a claim and a record", len(s.holdings()), 2)
	s.remove("edited")
}

func TestABorrowedMachineThatIsOfflineIsNotForgotten(t *testing.T) {
	s := alone(t)
	lent := s.lend("pool-base-offline", "v1.7.6")
	s.create("outage", "ctrlMachineType: big, workerReplicas: 1")
	equal(s, "the worker", s.ready("outage").Status.Workers[0].UID, lent)
	omni.with(func() { omni.machines[lent].connected = false })
	s.Must(startController(s.Ctx))

	s.Kube("delete", "devenv", "outage", "--wait=false")
	s.await("outage", v1alpha1.ReasonDeleting, "cannot reach the borrowed machine pool-base-offline")
	s.awaitHistory("destroyed outage-control")
	s.Throughout(time.Second, s.FieldIs("devenv/outage", ".status.state", "Stopping"))
	omni.with(func() { omni.machines[lent].connected = true })
	s.Gone("outage", &v1alpha1.Devenv{})
	equal(s, "its history", fmt.Sprint(omni.lines("pool-base-offline")), "[booted pool-base-offline wiped pool-base-offline]")
	equal(s, "machines forgotten", len(omni.lines("forgot outage")), 1)
}

func TestAnExpiredKeyKeepsNoMachineRunning(t *testing.T) {
	s := alone(t)
	s.create("expired", "")
	s.ready("expired")
	omni.with(func() { omni.keyExpired = true })
	defer omni.with(func() { omni.keyExpired = false })
	s.Must(startController(s.Ctx))
	s.await("expired", v1alpha1.ReasonOmniRefused, "omnictl serviceaccount renew", kit.System+"/dormouse-omni")

	s.Kube("delete", "devenv", "expired", "--wait=false")
	s.awaitHistory("destroyed expired")
	omni.with(func() { omni.keyExpired = false })
	s.Gone("expired", &v1alpha1.Devenv{})
	equal(s, "machines forgotten", len(omni.lines("forgot expired")), 1)
	equal(s, "what is left", fmt.Sprint(s.holdings()), "[]")
}
