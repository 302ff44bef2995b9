//go:build linux

package system

import (
	"context"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

type action func(ctx context.Context, namespace string) error

// step is what a user or a kubelet does, and the start of a line of the snapshot that shows it to have worked.
// With none, nothing is to be left.
type step struct {
	do    action
	shows string
}

// apply takes NAMESPACE in a manifest for the trial's.
func apply(manifests ...string) action {
	return func(ctx context.Context, namespace string) error {
		return kit.ApplyYAML(ctx, host, namespace, strings.ReplaceAll(join(manifests...), "NAMESPACE", namespace))
	}
}

func named(namespace, reference string) *unstructured.Unstructured {
	kind, name, _ := strings.Cut(strings.ReplaceAll(reference, "NAMESPACE", namespace), "/")
	found := &unstructured.Unstructured{}
	found.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind(kind))
	found.SetNamespace(namespace)
	found.SetName(name)
	return found
}

func remove(references ...string) action {
	return func(ctx context.Context, namespace string) error {
		for _, reference := range references {
			if err := host.Delete(ctx, named(namespace, reference)); err != nil {
				return err
			}
		}
		return nil
	}
}

func ask(reference, status string) action {
	return func(ctx context.Context, namespace string) error {
		return host.Status().Patch(
			ctx,
			named(namespace, reference),
			client.RawPatch(types.MergePatchType, []byte(`{"status":{`+status+`}}`)),
		)
	}
}

func sleep(reference string) action { return ask(reference, `"sleepRequest":{"actor":"test"}`) }
func wake(reference string) action  { return ask(reference, `"woken":[{"actor":"test"}]`) }

func succeed(ctx context.Context, namespace string) error { return succeedPods(ctx, namespace, 1) }

func allowAndroid(ctx context.Context, namespace string) error {
	return host.AllowAndroid(ctx, namespace)
}

// runModule lasts as long as the trial.
func runModule(ctx context.Context, namespace string) error {
	module, err := host.StartModule(ctx, namespace, v1alpha1.StandardModule)
	if module.Server != nil {
		context.AfterFunc(ctx, module.Kill)
	}
	return err
}

const (
	sleepy  = "sleep: {after: 1h}, "
	stored  = "storage: {mountPath: /data, size: 1Gi}, "
	signals = "project: shop, nodes: [{name: start, component: signal}, {name: print, component: debug}], edges: [{from: " +
		"'start:out', to: 'print:in', configuration: '{{$}}'}]"
)

// scenarios take each reconciler through making, changing and removing what it has.
var scenarios = map[string][]step{
	"server": {
		{
			apply(object("Application", "web", sleepy+stored+"image: web, port: 80, claimRetentionPolicy: Delete")),
			"WakeRoute/application-web.status.conditions[Ready].status=True",
		},
		{sleep("Application/web"), "Application/web.status.state=Asleep"},
		{wake("Application/web"), "Deployment/web.spec.replicas=1"},
		{
			apply(object(
				"Application",
				"web",
				"claimRetentionPolicy: Delete, cronJob: {schedule: '0 0 29 2 *', jobTemplate: {spec: {"+podTemplate+"}}}",
			)),
			"Application/web.status.state=Scheduled",
		},
	},
	"job": {
		{
			apply(object("Application", "once", "job: {ttlSecondsAfterFinished: 3600, "+podTemplate+"}")),
			"Application/once.status.state=Running",
		},
		{succeed, "Job/once.spec.ttlSecondsAfterFinished=3600"},
		{
			apply(object("Application", "once", "jobUpdatePolicy: Rerun, job: {backoffLimit: 1, "+podTemplate+"}")),
			"Job/once.spec.backoffLimit=1",
		},
	},
	"adopted": {
		{
			apply(theirs, object("Application", "lent", sleepy+"port: 80, workloadRef: {kind: Deployment, name: theirs}")),
			"WakeRoute/application-lent.status.conditions[Ready].status=True",
		},
		{sleep("Application/lent"), "Deployment/theirs.spec.replicas=0"},
		{remove("Application/lent"), "Deployment/theirs.spec.replicas=3"},
	},
	"group": {
		{
			apply(
				theirs,
				"{apiVersion: v1, kind: Service, metadata: {name: theirs}, spec: {selector: {a: b}, ports: [{port: 80}]}}",
				// No pod gets ready here, and a deletion would wait for that.
				object("SleepGroup", "all", "sleep: {after: 1h, holdTimeout: 1s}"),
			),
			"WakeRoute/sleepgroup-all.status.conditions[Ready].status=True",
		},
		{sleep("SleepGroup/all"), "SleepGroup/all.status.state=Asleep"},
		{remove("SleepGroup/all"), "Deployment/theirs.spec.replicas=3"},
	},
	"android": {
		{allowAndroid, ""},
		{apply(object("RedroidInstance", "pixel", phone+sleepy)), "WakeRoute/redroidinstance-pixel.status.conditions[Ready].status=True"},
		{sleep("RedroidInstance/pixel"), "RedroidInstance/pixel.status.state=Asleep"},
		{apply(object("RedroidTask", "nightly", onData+"schedule: '0 0 29 2 *'")), "RedroidTask/nightly.status.state=Scheduled"},
	},
	"task": {
		{allowAndroid, ""},
		{apply(object("RedroidInstance", "pixel", phone+"suspend: true")), "RedroidInstance/pixel.status.state=Stopped"},
		{apply(object("RedroidTask", "backup", onData)), "RedroidTask/backup.status.state=Running"},
		{succeed, "RedroidTask/backup.status.state=Completed"},
	},
	"machine": {
		{
			apply(instanceType("NAMESPACE"), lan, object("Disk", "data", "resources: {storage: 1Mi}")),
			"Subnet/lan.status.cidrs[0]=10.0.0.0/24",
		},
		{
			apply(object("Instance", "box", guest+strings.Replace(attached, "tiny", "NAMESPACE", 1)+"suspend: true")),
			"Instance/box.status.host.instanceID=",
		},
		{remove("InstanceType/NAMESPACE", "Network/lan", "Subnet/lan", "Disk/data", "Instance/box"), ""},
	},
	"fleet": {
		{
			apply("{apiVersion: dormouse.dev/v1alpha1, kind: Fleet, metadata: {name: NAMESPACE}, spec: {unschedulable: true}}"),
			"Fleet/*.status.state=Pending",
		},
		{remove("Fleet/NAMESPACE"), ""},
	},
	"devenv": {
		{apply(object("Devenv", "mine", sleepy)), "WakeRoute/devenv-mine.status.conditions[Ready].status=True"},
		{ask("Devenv/mine", `"suspended":[{"actor":"test"}]`), "Devenv/mine.status.state=Stopped"},
		{remove("Devenv/mine"), ""},
	},
	"flow": {
		{
			apply(object("FlowProject", "shop", ""), object("Flow", "hello", signals), object("FlowTracker", "look", "project: shop")),
			"FlowNode/hello.print.spec",
		},
		{runModule, "Flow/hello.status.runningGeneration=1"},
		{apply(object("FlowSignal", "go", "flow: hello, node: start")), "FlowSignal/go.status.conditions[Ready].status=True"},
	},
	"durable": {
		{
			apply(object("Flow", "hook", "durable: true, nodes: [{name: web, component: http_server}]")),
			"Deployment/dormouse-flowstore.spec",
		},
		{remove("Flow/hook"), "FlowModule/standard.status.conditions[Ready].reason=Unused"},
	},
	"environment": {
		{
			apply(mayEdit, object("EnvironmentTemplate", "shop", "members: ["+seedMember+", "+dbMember+"]")),
			"EnvironmentTemplate/shop.status.conditions[Ready].status=True",
		},
		{apply(object("Environment", "pr", "template: shop")), "Job/pr-seed.spec"},
		{succeed, "Environment/pr.status.conditions[Ready].status=True"},
		{apply(object("EnvironmentTemplate", "shop", "members: ["+seedMember+"]")), "PersistentVolumeClaim/pr-db.spec"},
		{remove("Environment/pr", "EnvironmentTemplate/shop"), ""},
	},
}
