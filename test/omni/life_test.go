//go:build linux

package omni

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/test/internal/kit"
)

func TestAClustersLife(t *testing.T) {
	s := shared(t)
	s.create("env",
		"name: life, ctrlReplicas: 3, workerReplicas: 1, gpuReplicas: 1, gpuSelector: composed, workerMachineType: big, zone: "+
			"north, subnetwork: net, serviceAccount: a@b")
	status := s.ready("env").Status
	worker := status.Workers[0]
	gpu := status.GPUs[0]
	equal(
		s,
		"status",
		fmt.Sprintln(
			status.State,
			status.CloudProvider,
			status.K8sVersion,
			status.ServedVersion,
			status.CtrlReplicas,
			status.WorkerReplicas,
			status.GPUReplicas,
			status.WorkerSelector,
			status.GPUSelector,
			status.IPAddress,
		),
		"Running google v1.33.1 v1.33.1 3 1 1 usual composed 127.0.0.1\n",
	)
	equal(s, "address", "https://"+status.Address, commonInside.Config.Host)
	equal(
		s,
		"the worker",
		fmt.Sprintln(worker.Hostname, worker.Address, worker.Version, worker.Borrowed, len(worker.Labels)),
		worker.Name+" 192.0.2.7 v1.33.1 false 1\n",
	)
	equal(s, "the GPU's host", gpu.Hostname, gpu.Name+"-x7k2p-9qz4m")
	s.Contains(omni.templateOf("life"), worker.UID, gpu.UID, "name: gpus", "v1.7.6")
	s.Contains(s.Kube("get", "-n", claimsNamespace, "tanuunodes.tanuu.dev", worker.Name, "-o", "jsonpath={.spec}"),
		`"compositionRef":{"name":"usual"}`,
		`{"machineType":"big","providerConfig":"default","serviceAccount":"a@b","subnetwork":"net","talosVersion":"176","zone":"north"}`)
	s.Contains(s.Text(s.Run("devenv", "shell", "env", "--", s.Path(programs.Kubectl), "get", "nodes")), worker.Name)

	syncs := len(omni.lines("synced life"))
	s.Must(s.change("env", "joinTimeout: 1h"))
	s.ready("env")
	equal(s, "syncs after an edit that renders the same", len(omni.lines("synced life")), syncs)

	s.Refused(s.change("env", "k8sVersion: v1.32.9"), "neither downgraded")
	s.Refused(s.change("env", "k8sVersion: v1.35.0"), "past a minor version")
	s.Must(s.change("env", "k8sVersion: v1.34.2, talosVersion: v1.8.0"))
	equal(s, "served", s.ready("env").Status.ServedVersion, "v1.34.2")
	equal(s, "syncs after an upgrade", len(omni.lines("synced life")), syncs+1)
	s.Contains(omni.templateOf("life"), "v1.8.0", worker.UID)

	s.Must(s.change("env", "workerMachineType: bigger"))
	if now := s.ready("env").Status.Workers; len(now) != 1 || now[0].Name == worker.Name {
		t.Fatalf("the worker was not replaced: %+v", now)
	}

	s.remove("env")
	equal(s, "what is left", fmt.Sprint(s.holdings()), "[]")
	equal(
		s,
		"the old worker's history",
		strings.Join(omni.lines(" "+worker.Name), ","),
		fmt.Sprintf("booted %s,wiped %[1]s,destroyed %[1]s,forgot %[1]s", worker.Name),
	)
	history := omni.lines(" life")
	if slices.Index(history, "deleted life") > slices.Index(history, "destroyed "+status.ControlPlane[0].Name) ||
		len(omni.lines("forgot life")) != 6 {
		t.Errorf("the teardown was out of order, or left something: %q", history)
	}
}

func TestTheKubeconfigIsRenewedAndNeverReadBack(t *testing.T) {
	s := shared(t)
	s.create("renewed", "")
	s.ready("renewed")
	first := s.Text(s.Field("secret/renewed-kubeconfig", ".data.config"))
	s.Kube("patch", "secret", "renewed-kubeconfig", "-p", `{"stringData": {"config": "edited"}}`)
	s.AwaitField("secret/renewed-kubeconfig", ".data.config", first)

	s.Kube("patch", "-n", kit.System, "secret", "omni-cluster-renewed", "-p", `{"stringData": {"renewAt": "2020-01-01T00:00:00Z"}}`)
	s.Must(s.change("renewed", "joinTimeout: 1h"))
	s.ready("renewed")
	if s.Text(s.Field("secret/renewed-kubeconfig", ".data.config")) == first {
		t.Error("it was not renewed")
	}
}

func TestOneNameIsOneDevenvs(t *testing.T) {
	s := shared(t)
	other := alone(t, "other")
	const spec = "name: twin, integrations: {tailscale: {secretRef: {name: oauth}, tailnet: tail1.ts.net}}"
	for _, each := range []space{s, other} {
		each.secret("oauth", "client_id: id, client_secret: "+oauthSecret)
	}
	s.create("first", spec)
	s.ready("first")
	tailnet.join(device{"twin", "twin-ts", []string{"tag:k8s-operator"}, time.Now()})
	other.create("first", "name: twin")
	other.await("first", v1alpha1.ReasonNameTaken, "another Devenv has the cluster")
	other.create("first", spec)
	other.await("first", v1alpha1.ReasonNameTaken, "in that tailnet")
	other.remove("first")
	equal(s, "its device", tailnet.left("twin"), "twin")

	omni.with(func() { omni.clusters["handmade"] = &cluster{template: "untouched"} })
	other.create("handmade", "")
	other.await("handmade", v1alpha1.ReasonNameTaken, "not this Devenv's")
	equal(s, "what it has made", fmt.Sprint(other.holdings()), "[]")
	other.remove("handmade")
	equal(s, "the stranger", omni.templateOf("handmade"), "untouched")
	equal(s, "deletions", len(omni.lines("deleted twin")), 0)
	s.remove("first")
	equal(s, "its device", tailnet.left("twin"), "")
}

func TestAWorkerThatNeverJoins(t *testing.T) {
	s := shared(t)
	s.create("late", "workerReplicas: 1, workerSelector: sold-out")
	s.await("late", v1alpha1.ReasonBooting, "the zone has no such machines left")
	s.Must(s.change("late", "joinTimeout: 1s"))
	s.await("late", v1alpha1.ReasonNodeNotJoined, "late-worker-", "the zone has no such machines left",
		"kubectl describe -n default tanuunode/")
	s.Must(s.change("late", "workerSelector: usual, joinTimeout: 1h"))
	equal(s, "workers", s.ready("late").Status.WorkerReplicas, 1)
	equal(s, "two claims and a record", len(s.holdings()), 3)

	s.create("headless", "ctrlSelector: sold-out, joinTimeout: 1s")
	s.await("headless", v1alpha1.ReasonNodeNotJoined, "headless-control-", "create the Devenv again")
	s.remove("headless")
	equal(s, "what is left", len(s.holdings()), 3)
}

func TestBrokenTemplatesAndVersions(t *testing.T) {
	s := shared(t)
	s.Apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: broken}, data: {cluster.tmpl: the tenant's own}}")
	s.create("broken", "templateCM: broken")
	s.await("broken", v1alpha1.ReasonInvalidTemplate, "no ConfigMap dormouse-system/broken")
	s.template("unknown", "{{ .Title }}")
	s.Must(s.change("broken", "templateCM: unknown"))
	s.await("broken", v1alpha1.ReasonInvalidTemplate, "Title")
	equal(s, "machines", len(omni.lines("booted broken")), 0)

	s.Must(s.change("broken", "templateCM: null, k8sVersion: v1.33.99"))
	s.await("broken", v1alpha1.ReasonOmniRefused, "invalid kubernetes version")
	s.Must(s.change("broken", "k8sVersion: v1.33.1"))
	s.ready("broken")

	working := omni.templateOf("broken")
	s.template("refused", "colour: blue")
	s.Must(s.change("broken", "templateCM: refused"))
	equal(s, "state", s.await("broken", v1alpha1.ReasonOmniRefused, "field colour not found").Status.State, v1alpha1.StateRunning)
	equal(s, "Omni's template", omni.templateOf("broken"), working)
	equal(s, "machines", len(omni.lines("booted broken")), 1)
}

// It runs alone, since any Devenv would take the warm machine.
func TestBorrowedMachinesAndABackup(t *testing.T) {
	s := alone(t)
	warm := omni.boot("pool-base-1")
	disk := omni.boot("disks-1")
	defer omni.with(func() { delete(omni.machines, warm) })
	// These have the right words in their names, and nobody has lent them.
	omni.boot("database-pool-production")
	omni.boot("disks-of-others")
	omni.with(func() {
		for _, lent := range []string{warm, disk} {
			omni.machines[lent].labels = map[string]string{"dormouse.dev/lend": ""}
		}
	})
	specs := map[string]string{"lend-a": "workerReplicas: 1, storageSelector: disks", "lend-b": "workerReplicas: 1, storageSelector: disks"}
	for name, spec := range specs {
		s.create(name, spec)
	}
	machines := func() (all, borrowed []string) {
		for name := range specs {
			status := s.ready(name).Status
			for _, node := range append(status.ControlPlane, status.Workers...) {
				all = append(all, node.Name+node.UID)
				if node.Borrowed {
					borrowed = append(borrowed, node.UID)
				}
			}
		}
		return slices.Sorted(slices.Values(all)), slices.Sorted(slices.Values(borrowed))
	}
	before, borrowed := machines()
	equal(s, "borrowed", fmt.Sprint(borrowed), fmt.Sprint(slices.Sorted(slices.Values([]string{warm, disk}))))

	// A restored Devenv has another UID, and no status.
	restore := func() {
		controller.Stop()
		for name, spec := range specs {
			s.Kube("patch", "devenv", name, "--type=merge", "-p", `{"metadata": {"finalizers": null}}`)
			s.remove(name)
			s.Apply(strings.Replace(kit.ObjectYAML("Devenv", name, usual+spec), "metadata: {",
				"metadata: {finalizers: [dormouse.dev/cluster], ",
				1))
		}
	}
	restore()
	s.Must(startController(s.Ctx))
	after, _ := machines()
	equal(s, "machines after a restore", fmt.Sprint(after), fmt.Sprint(before))

	restore()
	s.Must(s.DeleteAllOf(s.Ctx, &v1alpha1.Devenv{}, client.InNamespace(s.Name)))
	s.Must(startController(s.Ctx))
	for name := range specs {
		s.Gone(name, &v1alpha1.Devenv{})
	}
	equal(s, "what is left", fmt.Sprint(s.holdings()), "[]")
	equal(s, "machines made, and forgotten", fmt.Sprint(len(omni.lines("booted lend")), len(omni.lines("forgot lend"))), "2 2")
	omni.with(func() {
		for _, id := range []string{warm, disk} {
			m := omni.machines[id]
			equal(s, "whether a borrowed machine is free again", m != nil && m.connected && m.cluster == "", true)
		}
	})
}

func TestOmniDownOrSlow(t *testing.T) {
	s := alone(t)
	s.Must(startController(s.Ctx, "--workers=1"))
	omni.with(func() { omni.down = true })
	defer omni.with(func() { omni.down = false })
	s.create("patient", "")
	s.create("hasty", "")
	s.await("patient", v1alpha1.ReasonOmniUnavailable, "connection refused")
	s.await("hasty", v1alpha1.ReasonOmniUnavailable)
	s.remove("hasty")
	equal(s, "what it has made", fmt.Sprint(s.holdings()), "[]")

	func() {
		omni.pause.Lock()
		defer omni.pause.Unlock()
		omni.with(func() { omni.down = false })
		// A new controller has no earlier answer to go by, so its one worker waits for Omni.
		s.Must(startController(s.Ctx, "--workers=1"))
		s.Must(s.change("patient", "joinTimeout: 1h"))
		s.Object("Devenv", "hosted", "k8sVersion: v1.2")
		s.await("hosted", v1alpha1.ReasonUnknownVersion)
		s.Throughout(time.Second, s.FieldIs("devenv/patient", ".status.observedGeneration", "1"))
		s.Must(startController(s.Ctx))
	}()
	s.ready("patient")
	equal(s, "machines", len(omni.lines("booted patient")), 1)
}
