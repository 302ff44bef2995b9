//go:build linux

package system

import (
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/fluxcd/cli-utils/pkg/kstatus/status"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/install"
	"dormouse.dev/dormouse/internal/flow/names"
	"dormouse.dev/dormouse/test/internal/kit"
	"dormouse.dev/dormouse/test/internal/sandbox"
)

// furnish makes something of every family, and has its Jobs succeed.
func (s space) furnish() {
	s.T.Helper()
	s.Must(s.AllowAndroid(s.Ctx, s.Name))
	s.Apply(join(mayEdit, theirs, lan,
		object("Application", "web", sleepy+stored+"image: web, port: 80"),
		object("Application", "lent", sleepy+"port: 80, workloadRef: {kind: Deployment, name: theirs}"),
		object("Application", "kept", "job: {"+podTemplate+"}"),
		object("Application", "tidied", "job: {ttlSecondsAfterFinished: 0, "+podTemplate+"}"),
		object("RedroidInstance", "pixel", phone+"suspend: true"),
		object("RedroidTask", "kept", onData),
		object("RedroidTask", "tidied", onData+"ttlSecondsAfterFinished: 0"),
		object("Disk", "data", "resources: {storage: 1Mi}"),
		object(
			"Instance",
			"first",
			guest+"instanceTypeRef: {name: tiny}, suspend: true, networkInterfaces: [{name: lan, subnetRef: {name: lan}}]",
		),
		object("Devenv", "mine", sleepy),
		object(
			"EnvironmentTemplate",
			"shop",
			"members: ["+seedMember+", "+strings.Replace(seedMember, "seed", "tidied", 1)+", "+dbMember+"]",
		),
		object("Environment", "pr", "template: shop"),
	))
	// So box has an address that is not the first free one, once first has gone.
	s.AwaitField("instance/first", ".status.networkInterfaces[0].ips[0]", "10.0.0.2")
	s.Object("Instance", "box", guest+attached+sleepy)
	s.Must(succeedPods(s.Ctx, s.Name, 6))
	s.awaitRunsDone()
	s.AwaitReady("instance/box", v1alpha1.ReasonRunning)
	s.Kube("delete", "instance/first", "job/pr-tidied")
	s.AwaitField("wakeroute/application-lent", ".status.conditions[0].status", "True")
	s.Text(s.Run("sleep", "lent"))
}

func (s space) awaitRunsDone() {
	s.T.Helper()
	for _, name := range []string{"application/kept", "application/tidied", "redroidtask/kept", "redroidtask/tidied"} {
		s.AwaitReady(name, v1alpha1.ReasonJobComplete)
	}
	s.AwaitReady("environment/pr", v1alpha1.ReasonMembersReady)
}

func (s space) deleteNamespace() {
	s.T.Helper()
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: s.Name}}
	s.Must(s.Delete(s.Ctx, namespace))
	s.Eventually(func() error {
		if err := s.Get(s.Ctx, client.ObjectKeyFromObject(namespace), namespace); !apierrors.IsNotFound(err) {
			return fmt.Errorf("the namespace is still there: %v", namespace.Status.Conditions)
		}
		return nil
	})
}

// asBackedUp drops what a cluster assigns, as backup tools do, and status and owner references too.
func asBackedUp(original unstructured.Unstructured) *unstructured.Unstructured {
	copied := original.DeepCopy()
	for _, path := range []string{
		"status",
		"metadata.uid",
		"metadata.resourceVersion",
		"metadata.managedFields",
		"metadata.ownerReferences",
	} {
		unstructured.RemoveNestedField(copied.Object, strings.Split(path, ".")...)
	}
	if address, _, _ := unstructured.NestedString(copied.Object, "spec", "clusterIP"); address != "None" {
		unstructured.RemoveNestedField(copied.Object, "spec", "clusterIP")
		unstructured.RemoveNestedField(copied.Object, "spec", "clusterIPs")
	}
	if copied.GetKind() == "Job" {
		unstructured.RemoveNestedField(copied.Object, "spec", "selector")
		for _, label := range []string{"controller-uid", "batch.kubernetes.io/controller-uid"} {
			unstructured.RemoveNestedField(copied.Object, "spec", "template", "metadata", "labels", label)
		}
	}
	return copied
}

// heldStep is a durable flow whose one step calls the test, which never answers.
type heldStep struct {
	space
	keys chan string
}

func (s space) holdAStep() *heldStep {
	held := &heldStep{s, make(chan string, 16)}
	listener, err := net.Listen("tcp", sandbox.NextAddress().String()+":0")
	s.Must(err)
	server := &http.Server{Handler: http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		held.keys <- request.Header.Get("Idempotency-Key")
		<-request.Context().Done()
	})}
	go func() { _ = server.Serve(listener) }()
	s.T.Cleanup(func() { _ = server.Close() })
	s.Object("Flow", "slow", fmt.Sprintf(`durable: true, nodes: [{name: start, component: signal}, {name: call, component: http_client}],
		edges: [{from: 'start:out', to: 'call:request', configuration: {url: "http://%s/"}}]`, listener.Addr()))
	s.Object("FlowSignal", "go", "flow: slow, node: start, ttlAfterFinished: 1s")
	return held
}

// called runs the store and a module until the step calls, and returns its idempotency key.
func (h *heldStep) called() string {
	store, err := host.StartFlowStore(h.Ctx, h.Name)
	h.Must(err)
	defer store.Stop()
	module, err := host.StartModule(
		h.Ctx,
		h.Name,
		v1alpha1.StandardModule,
		h.Dormouse,
		"module",
		"--store-address="+store.At(names.StorePort),
	)
	h.Must(err)
	defer module.Kill()
	h.Gone("go", &v1alpha1.FlowSignal{})
	select {
	case key := <-h.keys:
		return key
	case <-time.After(kit.Timeout):
		h.T.Fatal("the step has not run")
		return ""
	}
}

// ownership gives each child's controller as "Kind/name", marked if that is not the object which now has the name.
func ownership(objects []unstructured.Unstructured) map[string]string {
	owners := map[string]string{}
	for _, child := range objects {
		if owner := metav1.GetControllerOf(&child); owner != nil && kit.IsChild(&child) && child.GetKind() != "Job" {
			owners[kit.NameOf(&child)] = owner.Kind + "/" + owner.Name
			if !slices.ContainsFunc(objects, func(o unstructured.Unstructured) bool { return o.GetUID() == owner.UID }) {
				owners[kit.NameOf(&child)] += ", which has gone"
			}
		}
	}
	return owners
}

func TestARestoreTakesBackChildrenAndDataAndRunsNothingAgain(t *testing.T) {
	s := alone(t)
	held := s.holdAStep()
	s.furnish()
	key := held.called()
	const recall = "cat /proc/sys/kernel/random/boot_id /root/note; head -c 5 /dev/vdc; ip -4 -o address show eth0"
	remembered := s.in("box", "echo root > /root/note; echo data > /dev/vdc; "+recall)
	s.Contains(remembered, "root\ndata\n", "10.0.0.3/24")
	id := s.Text(s.Field("instance/box", ".status.id"))
	backup := s.backUp()

	// The cluster is lost, and its host is not.
	controller.Stop()
	host.Agent.Stop()
	s.Must(install.RemoveFinalizers(s.Ctx, s.Access))
	s.deleteNamespace()
	s.Must(host.StartAgent(s.Ctx))
	s.Eventually(func() error {
		if _, err := kit.GuestProcess(id); err == nil {
			return fmt.Errorf("the machine %s has no Instance, and still runs", id)
		}
		return nil
	})

	s.Must(s.NewNamespace(s.Ctx, s.Name))
	s.restore(backup)
	if now := s.in("box", recall); now != remembered {
		t.Errorf("the guest had\n%s\nand now has\n%s", remembered, now)
	}
	if again := held.called(); again != key {
		t.Errorf("the step had the key %s, and now has %s", key, again)
	}
}

// restore creates what furnish has made again, starts the controller, and checks that it takes all of that back as it is.
// It may add the children that gains names, and no others.
func (s space) restore(backup []unstructured.Unstructured, gains ...string) {
	s.T.Helper()
	s.Kube("label", "namespace", s.Name, "dormouse.dev/android=true")
	for _, saved := range backup {
		restored := asBackedUp(saved)
		s.Must(client.IgnoreAlreadyExists(s.Create(s.Ctx, restored)))
		empty, _ := s.Scheme().New(saved.GroupVersionKind())
		if _, reports := empty.(v1alpha1.Object); reports {
			if read, err := status.Compute(restored); err != nil || read.Status != status.InProgressStatus {
				s.T.Errorf("kstatus reads %s, which no controller has seen, as %+v: %v", kit.NameOf(restored), read, err)
			}
		}
	}
	identities := func() string {
		return s.Kube("get", "jobs,deployments,disks,pvc", "-o", "jsonpath={range .items[*]}{.metadata.name} {.metadata.uid}; {end}") +
			s.Text(s.Field("secret/mine-authorities", ".data"))
	}
	before := identities()
	s.startController()

	s.awaitRunsDone()
	s.AwaitField("deployment/theirs", ".spec.replicas", "3")
	s.AwaitReady("instance/box", v1alpha1.ReasonRunning)
	s.Eventually(func() error {
		was := ownership(backup)
		is := ownership(s.objects())
		maps.DeleteFunc(is, func(child, _ string) bool { return was[child] == "" && slices.Contains(gains, child) })
		if !maps.Equal(was, is) {
			return fmt.Errorf("the children were\n%v\nand are\n%v", was, is)
		}
		return nil
	})
	if states := s.Kube("get", "applications"); strings.Contains(states, string(v1alpha1.StateFailed)) {
		s.T.Errorf("an Application has failed:\n%s", states)
	}
	if after := identities(); after != before {
		s.T.Errorf("these were restored:\n%s\nand now there are:\n%s", before, after)
	}
	if running := s.Kube("get", "pods", "-l", "job-name", "-o", "name"); running != "" {
		s.T.Errorf("a Job runs again: %s", running)
	}
}

// backUp leaves out the pods and slices that Kubernetes makes.
func (s space) backUp() []unstructured.Unstructured {
	return slices.DeleteFunc(s.objects(), func(found unstructured.Unstructured) bool {
		return (found.GetKind() == "Pod" || found.GetKind() == "EndpointSlice") && !kit.IsChild(&found)
	})
}

func TestDeletingANamespaceFinishesAndLeavesNothing(t *testing.T) {
	s := shared(t)
	s.furnish()
	s.Object("Flow", "hook", "durable: true, nodes: [{name: web, component: http_server}]")
	machine := s.Text(s.Field("instance/box", ".status.id"))
	disk := s.Text(s.Field("disk/data", ".status.id"))
	files := []string{filepath.Join(host.Dir, "instances", machine), filepath.Join(host.Dir, "disks", disk)}
	for _, path := range files {
		s.Must(exists(path))
	}
	s.deleteNamespace()
	_, err := kit.GuestProcess(machine)
	if err == nil || slices.ContainsFunc(files, func(path string) bool { return exists(path) == nil }) {
		t.Error("the host still has the machine or its Disk")
	}
	s.Eventually(func() error {
		claims := s.Kube("get", "portclaims", "-n", kit.System, "-o", "jsonpath={..route.namespace}")
		if strings.Contains(claims, s.Name) {
			return fmt.Errorf("ports are still claimed for %s", claims)
		}
		return nil
	})
	s.Must(s.NewNamespace(s.Ctx, s.Name))
}

func exists(path string) error {
	_, err := os.Stat(path)
	return err
}

func TestOwnersThatAreRestoredBeforeTheirDataMakeNothingEmpty(t *testing.T) {
	s := alone(t)
	s.Object("Flow", "slow", "durable: true, nodes: [{name: start, component: signal}]")
	s.furnish()
	owners := []string{"application/web", "devenv/mine", "environment/pr", "flow/slow"}
	for _, owner := range owners {
		s.AwaitText(owner, ".metadata.annotations", `\"data\"`)
	}
	backup := s.backUp()
	s.deleteNamespace()
	s.Must(s.NewNamespace(s.Ctx, s.Name))
	s.Kube("label", "namespace", s.Name, "dormouse.dev/android=true")

	restore := func(wanted func(*unstructured.Unstructured) bool) {
		for i := range backup {
			if wanted(&backup[i]) {
				s.Must(client.IgnoreAlreadyExists(s.Create(s.Ctx, asBackedUp(backup[i]))))
			}
		}
	}
	restore(func(object *unstructured.Unstructured) bool { return !kit.IsChild(object) })
	for _, owner := range owners {
		s.AwaitReady(owner, v1alpha1.ReasonDataMissing, "restored")
	}
	if made := s.Kube("get", "pvc,secrets", "-l", v1alpha1.LabelManagedBy+"="+v1alpha1.ManagedBy, "-o", "name"); made != "" {
		t.Errorf("these were made anew: %s", made)
	}

	restore(kit.IsChild)
	s.AwaitField("application/web", ".status.persistentVolumeClaimRef.name", "web")
	s.awaitRunsDone()
}
