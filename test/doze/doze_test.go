//go:build linux

package doze

import (
	"bufio"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

func TestAnApplicationDozesAndKeepsItsMemoryAndItsConnections(t *testing.T) {
	s := shared(t)
	from := s.client()
	s.start("web", dozesOnly, burstable)
	sum := s.get(from, "web:8080/sum")
	pod := s.pod("web")
	conn, err := from.Dial(s.Ctx, "web:7000")
	s.Must(err)
	defer conn.Close()
	lines := bufio.NewReader(conn)
	s.Contains(s.Text(lines.ReadString('\n')), "hello")

	s.AwaitState("web", v1alpha1.StateDozing)
	s.awaitPagedOut(pod)
	s.awaitShrunk(pod, "cpu")
	s.awaitShrunk(pod, "memory")
	app := s.Await("web", func(app *v1alpha1.Application) bool { return app.Status.Freed.Memory().Value() > 200<<20 })
	if doze := app.Status.Doze; doze.Pods != 1 || doze.ResidentMemoryMiB*2 > doze.AwakeMemoryMiB || len(doze.Notes) > 0 {
		t.Errorf("its status says %+v", doze)
	}
	s.Contains(s.Text(s.Run("get")), "Dozing", "0 of 1 asleep and 1 dozing, freeing ")
	s.Contains(s.Text(s.Run("status", "web")), "only when it is asked to", "1 pod, holding ")
	s.AwaitField("pod/"+pod.Name, `.metadata.annotations.cluster-autoscaler\.kubernetes\.io/safe-to-evict`, "false")

	// A monitor's request is answered by the pod itself, and is no use.
	s.Text(from.Get(s.Ctx, "web:8080/healthz"))
	s.StaysIn("web", v1alpha1.StateDozing, 2*time.Second)

	fmt.Fprintln(conn, "still there")
	s.Contains(s.Text(lines.ReadString('\n')), "still there")
	defer s.use(from, "web:8080/")()
	s.Contains(s.Text(from.Get(s.Ctx, "web:8080/sum")), sum)
	app = s.AwaitState("web", v1alpha1.StateRunning)
	if saved := app.Status.Saved; saved.DozingSeconds == 0 || saved.MemoryMiBSeconds == 0 || saved.Seconds != 0 || app.Status.Freed != nil {
		t.Errorf("it has saved %+v, and frees %v", saved, app.Status.Freed)
	}
	s.awaitRestored(pod)
	s.wantUndisturbed(pod)
}

func TestADozeEndsInASleepOnTime(t *testing.T) {
	s := shared(t)
	from := s.client()
	s.start("web", "sleep: {dozeAfter: 2s, after: 25s}", burstable)
	sum := s.get(from, "web:8080/sum")
	s.AwaitState("web", v1alpha1.StateDozing)
	s.AwaitState("web", v1alpha1.StateAsleep)
	s.AwaitField("application/web", ".status.freed", awakeRequests)
	if again := s.Text(from.Get(s.Ctx, "web:8080/sum")); again == sum {
		t.Error("the same process answers")
	}
}

func TestWhatMustNotShrinkDoesNot(t *testing.T) {
	s := shared(t)
	s.Apply(`{apiVersion: v1, kind: LimitRange, metadata: {name: least}, spec: {limits: [{type: Container, min: {memory: 100Mi}}]}}`)
	s.start("guaranteed", dozesOnly, "resources: {limits: "+awakeRequests+"}")
	s.start("restarts", dozesOnly, burstable+", resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]")
	s.start("scaled", dozesOnly, burstable)
	guaranteed := s.pod("guaranteed")
	restarts := s.pod("restarts")
	scaled := s.pod("scaled")

	s.AwaitState("guaranteed", v1alpha1.StateDozing)
	s.AwaitText("application/guaranteed", ".status.doze.notes", "Guaranteed")
	s.awaitPagedOut(guaranteed)
	s.awaitShrunk(restarts, "cpu")
	s.AwaitText("application/restarts", ".status.doze.notes", "resizePolicy")
	s.awaitShrunk(scaled, "cpu")
	s.AwaitField("pod/"+scaled.Name, granted+".memory", "100Mi")
	s.Must(s.FieldIs("pod/"+restarts.Name, granted+".memory", "256Mi")())
	s.Must(s.FieldIs("application/guaranteed", ".status.freed", "")())

	// Each of these arrives while the pod dozes.
	s.Kube("autoscale", "deployment/scaled", "--min=1", "--max=3", "--cpu=80%")
	s.AwaitField("pod/"+scaled.Name, granted, `{"cpu":"50m","memory":"100Mi"}`)
	s.AwaitText("application/scaled", ".status.doze.notes", "HorizontalPodAutoscaler/scaled")
	s.Kube("create", "quota", "team", "--hard=requests.memory=2Gi")
	s.awaitRestored(scaled)
	s.AwaitText("application/scaled", ".status.doze.notes", "ResourceQuota/team")
	for _, pod := range []*corev1.Pod{guaranteed, restarts, scaled} {
		s.wantUndisturbed(pod)
	}
}

func TestNoMoreIsPagedOutThanALivenessProbeCanWaitFor(t *testing.T) {
	s := shared(t)
	from := s.client()
	// The probe has one second to spare, and the heap is about 240 MiB.
	hasty := strings.NewReplacer("periodSeconds: 2", "periodSeconds: 1, failureThreshold: 2", "500000", "1500000")
	s.startWithPodSpec("web", dozesOnly, hasty.Replace(podSpec(burstable)))
	sum := s.get(from, "web:8080/sum")
	pod := s.pod("web")

	s.AwaitText("application/web", ".status.doze.notes", "only 100 MiB of its memory is paged out")
	app := s.AwaitState("web", v1alpha1.StateDozing)
	if pagedOut := float64(app.Status.Doze.AwakeMemoryMiB) - s.resident(pod); pagedOut < 60 || pagedOut > 160 {
		t.Errorf("%.0f MiB of %d are paged out", pagedOut, app.Status.Doze.AwakeMemoryMiB)
	}
	s.Contains(s.Text(from.Get(s.Ctx, "web:8080/sum")), sum)
	s.Must(s.FieldIs("pod/"+pod.Name, ".status.containerStatuses[0].restartCount", "0")())
}

func TestWhatAGroupCannotStopDozes(t *testing.T) {
	s := shared(t)
	from := s.client()
	s.Kube("annotate", "pods", "--all", v1alpha1.AnnotationExclude+"=true")
	s.startPlain("web", "volumes: []")
	s.startPlain("scratch", "volumes: [{name: data, emptyDir: {}}]")
	s.Apply(`{apiVersion: v1, kind: Pod, metadata: {name: bare, labels: {run: bare}}, spec: {` + strings.Join(strings.Fields(podSpec(burstable)), " ") + `}}`)
	sum := s.get(from, "scratch:8080/sum")
	s.get(from, "web:8080/")
	web := s.pod("web")
	kept := []*corev1.Pod{s.pod("scratch"), s.pod("bare")}

	s.Object("SleepGroup", "all", dozesOnly)
	s.AwaitGroup("all", v1alpha1.StateDozing)
	s.AwaitField("sleepgroup/all", ".status.doze.pods} {.status.members[0].state", "3 Dozing")
	s.awaitShrunk(web, "memory")
	stop := s.use(from, "web:8080/")
	s.AwaitGroup("all", v1alpha1.StateRunning)
	for _, pod := range append(kept, web) {
		s.awaitRestored(pod)
	}
	stop()

	s.Text(s.Run("sleep", "sleepgroup/all"))
	for _, pod := range kept {
		s.awaitShrunk(pod, "memory")
		s.awaitPagedOut(pod)
	}
	s.AwaitField("sleepgroup/all", ".status.state} {.status.doze.pods", "Asleep 2")
	stop = s.use(from, "scratch:8080/")
	s.Contains(s.Text(from.Get(s.Ctx, "scratch:8080/sum")), sum)
	s.awaitRestored(kept[0])
	stop()

	s.awaitShrunk(kept[1], "memory")
	s.Kube("delete", "sleepgroup/all")
	for _, pod := range kept {
		s.awaitRestored(pod)
		s.wantUndisturbed(pod)
	}
}

func TestAnEvictedPodIsNotReplacedWhileNobodyUsesIt(t *testing.T) {
	s := shared(t)
	s.start("own", "sleep: {dozeAfter: 2s, after: 1h}", burstable)
	s.start("stays", dozesOnly, burstable)
	s.startPlain("member", "volumes: []")
	s.Object("SleepGroup", "group", "sleep: {dozeAfter: 2s, after: 1h}")
	for name, object := range map[string]string{"own": "application/own", "stays": "application/stays", "member": "sleepgroup/group"} {
		s.AwaitField(object, ".status.state", "Dozing")
		evicted := s.pod(name)
		s.Must(s.SubResource("eviction").Create(s.Ctx, evicted, &policyv1.Eviction{}))
		s.Gone(evicted.Name, &corev1.Pod{})
		if name == "stays" {
			s.awaitShrunk(s.pod(name), "memory")
			continue
		}
		s.AwaitField(object, ".status.state} {.status.why", "Asleep put to sleep by the eviction of a dozing pod")
	}
}

func TestAnEnvironmentDozesWithItsMembers(t *testing.T) {
	s := shared(t)
	from := s.client()
	s.Kube("create", "serviceaccount", "shop")
	s.Kube("create", "rolebinding", "shop", "--clusterrole=edit", "--serviceaccount="+s.Name+":shop")
	const application = "{apiVersion: dormouse.dev/v1alpha1, kind: Application, spec: {image: " + kit.WorkloadImage
	s.Object("EnvironmentTemplate", "shop", dozesOnly+`, serviceAccountName: shop, members: [
	  {name: worker, object: `+application+`, args: [idle]}}},
	  {name: web, object: `+application+`, port: 8080}}}]`)
	s.Object("Environment", "pr", "template: shop, serviceAccountName: shop")
	const states = ".status.state} {.status.members[*].state"
	s.AwaitField("environment/pr", states, "Dozing Dozing Dozing")
	defer s.use(from, "pr-web:8080/")()
	s.AwaitField("environment/pr", states, "Running Running Running")
}

func TestADeviceDozes(t *testing.T) {
	s := shared(t)
	s.Must(cluster.LoadAndroid(s.Ctx))
	s.Must(s.AllowAndroid(s.Ctx, s.Name))
	s.Device("phone", "index: 0, disableBinderCheck: true, "+dozesOnly)
	s.AwaitField("redroidinstance/phone", ".status.state} {.status.doze.pods", "Dozing 1")
	before := s.Kube("get", "pods", "-o", "jsonpath={..uid}{..restartCount}")
	s.Text(s.Run("wake", "device/phone"))
	s.AwaitField("redroidinstance/phone", ".status.state", "Running")
	s.Contains(s.Kube("get", "pods", "-o", "jsonpath={..uid}{..restartCount}"), before)
}

func TestAHostedControlPlaneDozes(t *testing.T) {
	s := alone(t)
	s.Object("Devenv", "mine", "sleep: {dozeAfter: 5s, after: never}")
	s.AwaitField("devenv/mine", ".status.state} {.status.doze.pods", "Dozing 2")
	s.AwaitText("devenv/mine", ".status.freed", "memory")
	t.Log(s.Text(s.Run("status", "devenv/mine")))
	before := s.Kube("get", "pods", "-o", "jsonpath={..uid}{..restartCount}")
	kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
	s.Must(os.WriteFile(kubeconfig, []byte(s.Text(s.Run("devenv", "kubeconfig", "mine"))), 0o600))
	s.Text(s.Kubectl(s.Ctx, "", "--kubeconfig", kubeconfig, "create", "configmap", "note"))
	s.AwaitField("devenv/mine", ".status.state", "Running")
	s.Contains(s.Kube("get", "pods", "-o", "jsonpath={..uid}{..restartCount}"), before)
}

func TestDoctorSaysWhatANodeCanDo(t *testing.T) {
	s := shared(t)
	said, _ := s.Run("doctor")
	s.Contains(said, "dozing can free up to 4.0 GiB of memory requests on each node (dormouse)")
}
