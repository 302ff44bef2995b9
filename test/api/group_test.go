//go:build linux

package api

import (
	"context"
	"io"
	"strings"
	"sync"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
	"dormouse.dev/dormouse/test/internal/sandbox"
)

const shop = "sleepgroup/shop"

// runPods says that each pod of the namespace is ready, as a kubelet would, until the test ends.
func runPods(s *kit.Space) {
	var running sync.WaitGroup
	s.T.Cleanup(running.Wait)
	running.Go(func() {
		for ; s.Ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			var list corev1.PodList
			// What fails is tried again.
			_ = s.List(s.Ctx, &list, client.InNamespace(s.Name), client.HasLabels{"app"}, client.MatchingFields{"status.phase": "Pending"})
			for i := range list.Items {
				_ = plane.MarkRunning(s.Ctx, &list.Items[i], sandbox.NextAddress())
			}
		}
	})
}

// installShop returns once the shop runs.
func installShop(s *kit.Space, args ...string) {
	s.T.Helper()
	runPods(s)
	s.Must(s.UpgradeShop(s.Ctx, s.Name, append(args, "--wait", "--timeout=1m")...))
}

func adoptShop(s *kit.Space, args ...string) {
	s.T.Helper()
	s.Text(s.Run(append([]string{"adopt", "namespace/" + s.Name, "--name=shop"}, args...)...))
	sleepShop(s)
}

func sleepShop(s *kit.Space) {
	s.T.Helper()
	s.AwaitGroup("shop", v1alpha1.StateRunning)
	s.AwaitField(shop, `.status.conditions[?(@.type=="Ready")].status`, "True")
	s.Text(s.Run("sleep", shop))
}

func TestAGroupWithoutAnAgentSleepsOnlyWhenAskedAndLeavesNoTrace(t *testing.T) {
	s := shared(t)
	installShop(s, "--set=web.replicas=3")
	before := s.Traces()
	s.Contains(s.Text(s.Run("adopt", "release/shop", "--dry-run")), "kind: SleepGroup", "release: shop")
	s.Contains(s.Text(s.Run("adopt", "release/shop", "--after=1s", "--suspend-cronjobs")),
		"Deployment/api", "starts after cache, db", "web."+s.Name+":80", "Service/db", "headless")
	s.AwaitCondition(shop, v1alpha1.ConditionAwake, v1alpha1.ReasonUnobserved, "nodeAgent.enabled=true")

	sleepShop(s)
	s.Contains(s.Kube("get", "deployments,statefulsets", "-o", "jsonpath={..spec.replicas}"), "0 0 0 0 0")
	s.Must(s.FieldIs("cronjob/report", ".spec.suspend", "true")())
	s.Contains(s.Kube("get", "endpointslices", "-o", "name"), "web-gateway-ipv4", "api-gateway-ipv4", "cache-gateway-ipv4")
	s.Must(s.FieldIs(shop, ".status.freed.memory", "224Mi")())
	s.Contains(s.Text(s.Run("status", "shop")), "StatefulSet/db is Asleep", "Service/db is headless")

	s.Kube("delete", shop)
	s.AwaitTraces(before)
}

func TestAMemberThatCallsBeforeItsAddressIsKnownDoesNotWaitForItself(t *testing.T) {
	s := shared(t)
	for _, name := range []string{"back", "front"} {
		s.Apply(strings.ReplaceAll(`{apiVersion: apps/v1, kind: Deployment, metadata: {name: NAME}, spec: {
			selector: {matchLabels: {app: NAME}},
			template: {metadata: {labels: {app: NAME}}, spec: {terminationGracePeriodSeconds: 0, containers: [{name: a, image: web}]}}}}`, "NAME", name))
		s.Apply(strings.ReplaceAll(`{apiVersion: v1, kind: Service, metadata: {name: NAME},
			spec: {selector: {app: NAME}, ports: [{port: 80}]}}`, "NAME", name))
		s.Must(plane.MarkRunning(s.Ctx, nextPodWith(s, "app", name), sandbox.NextAddress()))
	}
	s.Object("SleepGroup", "shop", "sleep: {after: 1h, holdTimeout: 10m}")
	sleepShop(s)
	ports, err := plane.Entrance(s.Ctx, s.Key("sleepgroup-shop"), gateways[0])
	s.Must(err)
	s.Must(s.FieldIs("wakeroute/sleepgroup-shop", ".spec.ports[0].intercepts.service", "back")())
	toBack := ports[0]
	visit := newCaller(s).send(toBack, "from outside")

	front := nextPodWith(s, "app", "front")
	s.Must(s.SubResource("binding").Create(s.Ctx, front, &corev1.Binding{Target: corev1.ObjectReference{Name: "somewhere"}}))
	back := caller{s, sandbox.NextAddress()}
	go echo(listen(s, back.address, 80))
	s.Must(plane.MarkRunning(s.Ctx, nextPodWith(s, "app", "back"), back.address))
	// Once this is answered, the gateway has seen both changes.
	s.Text(back.send(toBack, "from itself").answer())

	early := caller{s, sandbox.NextAddress()}
	sent := early.send(toBack, "from inside")
	before := front.DeepCopy()
	front.Status.PodIP = early.address.String()
	front.Status.PodIPs = []corev1.PodIP{{IP: early.address.String()}}
	s.Must(s.Status().Patch(s.Ctx, front, client.MergeFrom(before)))
	s.Contains(s.Text(sent.answer()), "from inside")

	s.Must(plane.MarkRunning(s.Ctx, front, early.address))
	s.Contains(s.Text(visit.answer()), "from outside")
	// Only an outsider's connection is cut by a sleep.
	sleepShop(s)
	s.Must(visit.wantReset())
	_, err = io.WriteString(sent, "a last write\n")
	s.Must(err)
	s.Contains(s.Text(sent.answer()), "a last write")
}

func TestTheEndOfAWindowPutsAnUnobservedGroupToSleep(t *testing.T) {
	s := shared(t)
	runPods(s)
	s.Apply(kit.PartYAML("web"))
	window := func(from, to time.Duration) string {
		now := time.Now().UTC()
		return "sleep: {awakeDuring: [{start: '" + now.Add(from).Format("15:04") + "', end: '" + now.Add(to).Format("15:04") + "'}]}"
	}
	s.Object("SleepGroup", "shop", window(-time.Hour, time.Hour))
	s.AwaitGroup("shop", v1alpha1.StateRunning)
	s.AwaitField(shop, `.status.conditions[?(@.type=="Ready")].status`, "True")
	s.Object("SleepGroup", "shop", window(-time.Hour, -time.Minute))
	s.AwaitCondition(shop, v1alpha1.ConditionAwake, v1alpha1.ReasonSleepRequested, "the end of its awakeDuring window")
}

func TestWhatCannotSleepKeepsRunningAndSaysWhy(t *testing.T) {
	s := shared(t)
	runPods(s)
	edited := func(name, old, replacement string) string {
		return strings.Replace(kit.PartYAML(name), old, replacement, 1) + "---\n"
	}
	s.Apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: cluster}}`)
	owner := "ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: cluster, uid: " + s.Text(s.Field("configmap/cluster", ".metadata.uid")) + "}]"
	s.Apply(edited("scratch", "spec: {containers", "spec: {volumes: [{name: tmp, emptyDir: {}}], containers") +
		edited("dns", "targetPort: 8080", "targetPort: 8080, protocol: UDP") +
		edited("operated", "metadata: {", "metadata: {"+owner+", ") +
		edited("excluded", "metadata: {", "metadata: {annotations: {dormouse.dev/exclude: 'true'}, ") +
		edited("no-pods", "replicas: 1", "replicas: 0") +
		edited("portless", "ports: [{port: 80, targetPort: 8080}]", "clusterIP: None") +
		`{apiVersion: v1, kind: Pod, metadata: {name: bare}, spec: {containers: [{name: main, image: web}]}}` + "\n---\n" +
		kit.PartYAML("web"))
	adopt := []string{"adopt", "namespace/" + s.Name, "--dry-run"}
	s.Contains(s.Text(s.Run(append(adopt, "--delete-emptydir-data")...)), "deleteEmptyDirData:\n  - Deployment/scratch\n")
	_, err := s.Run(append(adopt, "--unused-service=dsn")...)
	s.Refused(err, "there is no Service dsn")
	adoptShop(s)
	replicas := func() string {
		return s.Kube("get", "deployments", "-o", "jsonpath={range .items[*]}{.metadata.name}={.spec.replicas} {end}")
	}
	s.Contains(replicas(), "dns=1 excluded=1 no-pods=0 operated=1 portless=0 scratch=1 web=0")
	s.AwaitText(shop, "range .status.exceptions[*]}{.object} {.reason};{end",
		"Deployment/scratch SleepUnsafe;", "Deployment/dns PortNotHeld;", "Deployment/operated NotScalable;",
		"Pod/bare NotScalable;", "Service/portless HeadlessService;")
	s.AwaitCondition(shop, v1alpha1.ConditionCovered, v1alpha1.ReasonPortNotHeld, "UDP", "unusedServices")

	s.Kube("delete", "deployment/portless")
	s.AwaitCondition(shop, v1alpha1.ConditionCovered, v1alpha1.ReasonWorkloadNotFound, "Deployment/portless was deleted")
	s.Apply(edited("portless", "ports: [{port: 80, targetPort: 8080}]", "clusterIP: None") + kit.PartYAML("later"))
	s.AwaitGroup("shop", v1alpha1.StateRunning)
	s.Contains(replicas(), "later=1 no-pods=0 operated=1 portless=1 scratch=1 web=1")

	s.Apply(edited("later", "spec: {containers", "spec: {hostNetwork: true, containers"))
	s.AwaitCondition(shop, v1alpha1.ConditionAwake, v1alpha1.ReasonUnobserved, "Deployment/later uses its node's network")
}

func TestASuspendedGroupsCronJobsStopAndGoOn(t *testing.T) {
	s := shared(t)
	installShop(s)
	adoptShop(s)
	s.Must(s.FieldIs("cronjob/report", ".spec.suspend", "false")())
	s.Text(s.Run("suspend", shop))
	s.AwaitField("cronjob/report", ".spec.suspend", "true")
	s.Text(s.Run("resume", shop))
	s.AwaitField("cronjob/report", ".spec.suspend", "false")
	sleepShop(s)
	s.Must(s.FieldIs("cronjob/report", ".spec.suspend", "false")())
}

func TestAWorkloadBelongsToOneGroup(t *testing.T) {
	s := shared(t)
	runPods(s)
	s.Apply(strings.Replace(kit.PartYAML("web"), "replicas: 1", "replicas: 2", 1))
	adoptShop(s)
	_, err := s.Run("adopt", "namespace/"+s.Name)
	s.Refused(err, "Deployment/web is already in SleepGroup/shop")
	s.Object("SleepGroup", "second", "workloads: [Deployment/web]")
	s.AwaitReady("sleepgroup/second", v1alpha1.ReasonWorkloadTaken, "SleepGroup/shop", "spec.exclude")

	s.Kube("patch", shop, "--type=merge", "-p", `{"spec": {"exclude": ["Deployment/web"]}}`)
	s.AwaitReady("sleepgroup/second", v1alpha1.ReasonAvailable, "1 workload")
	s.Must(s.FieldIs("deployment/web", ".spec.replicas", "2")())
}

func TestALabelOnANamespaceMakesAGroup(t *testing.T) {
	s := shared(t)
	installShop(s)
	before := s.Traces()
	group := "sleepgroup/" + s.Name
	s.Kube("label", "namespace", s.Name, v1alpha1.LabelSleepAfter+"=soon")
	awaitOutput(s, func() string { return s.Kube("get", "events", "--field-selector=reason=LabelIgnored") }, "such as 90s")
	s.Kube("label", "--overwrite", "namespace", s.Name, v1alpha1.LabelSleepAfter+"=30m")
	s.AwaitField(group, ".spec.sleep.after", "30m")
	s.Kube("patch", group, "--type=merge", "-p", `{"spec": {"exclude": ["Deployment/worker"]}}`)
	s.Kube("label", "--overwrite", "namespace", s.Name, v1alpha1.LabelSleepAfter+"=1h")
	s.AwaitField(group, ".spec.sleep.after}{.spec.exclude[0]", "1hDeployment/worker")
	s.AwaitReady(group, v1alpha1.ReasonAvailable)
	s.Text(s.Run("sleep", group))

	s.Kube("label", "namespace", s.Name, v1alpha1.LabelSleepAfter+"-")
	s.AwaitTraces(before)
}

// A backup tool restores each object without its owner references, and may leave the group out.
func TestWhatALostGroupLeftAsleepStartsAgain(t *testing.T) {
	s := alone(t)
	installShop(s, "--set=web.replicas=2")
	before := s.Traces()
	adoptShop(s, "--suspend-cronjobs")

	controller.Stop()
	var restored discoveryv1.EndpointSliceList
	s.Must(s.List(s.Ctx, &restored, client.InNamespace(s.Name), client.MatchingLabels{v1alpha1.LabelManagedBy: v1alpha1.ManagedBy}))
	for _, slice := range restored.Items {
		slice.OwnerReferences = nil
		s.Must(s.Update(s.Ctx, &slice))
	}
	s.Kube("patch", shop, "--type=merge", "-p", `{"metadata": {"finalizers": null}}`)
	s.Kube("delete", shop)
	replaceController(s)
	s.AwaitTraces(before)
}

func TestAWakeThatAQuotaRefusesSaysSoAndGoesOnLater(t *testing.T) {
	kit.Slow(t, "a StatefulSet's refusal takes time to notice")
	s := shared(t)
	installShop(s)
	adoptShop(s)
	s.Apply(`{apiVersion: v1, kind: ResourceQuota, metadata: {name: none}, spec: {hard: {pods: "0"}}}`)
	s.AwaitField("resourcequota/none", ".status.used.pods", "0")
	_, err := s.Run("wake", shop)
	s.Refused(err, "exceeded quota")
	s.AwaitText(shop, `.status.members[?(@.workload=="StatefulSet/db")].why`, "no pod has been created")
	s.Must(s.FieldIs("deployment/api", ".spec.replicas", "0")())

	s.Kube("delete", "resourcequota/none")
	s.AwaitGroup("shop", v1alpha1.StateRunning)
}

func TestAnUninstallStartsEvenASuspendedGroup(t *testing.T) {
	s := alone(t)
	installShop(s)
	adoptShop(s)
	s.Text(s.Run("suspend", shop))
	bypass := func(value string) {
		patch := `{"data": {"bypass": ` + value + `}}`
		s.Text(s.Kubectl(context.WithoutCancel(s.Ctx), "", "patch", "-n", kit.System, "configmap/dormouse-settings", "-p", patch))
	}
	bypass(`"true"`)
	defer bypass("null")
	s.Gone("sleepgroup-shop", &v1alpha1.WakeRoute{})
	s.AwaitField(shop, ".metadata.finalizers", "")
	s.Contains(s.Kube("get", "deployments,statefulsets", "-o", "jsonpath={..spec.replicas}"), "1 1 1 1 1")
}
