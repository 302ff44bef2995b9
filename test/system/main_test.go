//go:build linux

// Package system tests Dormouse as its operators meet it, with every family on: a real control plane, the controller
// with the chart's own arguments, a gateway, and one host with real QEMU. There is no kubelet, so tests end pods themselves.
package system

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/test/internal/kit"
	"dormouse.dev/dormouse/test/internal/sandbox"
)

var (
	host                *kit.Host
	controller, gateway *kit.Server
	proxy               *faultProxy

	tools       *kit.Tools
	helm3       string
	everyFamily = append([]string{kit.MachinesOn, "--set=families.devenvs=true,families.previews=true,gateway.portRest=1s"}, kit.AndroidValues...)
	everyKind   = slices.Concat(kit.ChildKinds, kit.OurKinds)
)

func TestMain(m *testing.M) {
	kit.Exit(setUpAndRun(context.Background(), m))
}

func setUpAndRun(ctx context.Context, m *testing.M) (int, error) {
	older, err := programs.Ensure(ctx, os.Stderr, kit.Helm3)
	if err != nil {
		return 1, err
	}
	helm3 = older.Path(kit.Helm3)
	tools, err = kit.Prepare(ctx, kit.Nsenter, kit.Helm)
	if err == nil && os.Geteuid() == 0 {
		_, err = kit.PrepareGuests(ctx)
	}
	if err != nil {
		return 1, err
	}
	sandbox.EnterWhole()
	plane, err := kit.StartPlane(ctx, tools, true, everyFamily...)
	if err != nil {
		return 1, err
	}
	rack, err := kit.NewRack(ctx, plane)
	if err != nil {
		return 1, err
	}
	defer rack.Stop()
	proxy, err = startFaultProxy(plane)
	if err != nil {
		return 1, err
	}
	var failures [4]error
	controller, failures[0] = plane.StartInstalledController(ctx)
	gateway, failures[1] = plane.StartGateway(ctx, "dormouse-gateway")
	host, failures[2] = rack.NewHost(ctx, "rack")
	failures[3] = kit.ApplyYAML(ctx, plane, "", instanceType("tiny"))
	if err := errors.Join(failures[:]...); err != nil {
		return 1, err
	}
	if err := host.Start(ctx, "--cpus=16"); err != nil {
		return 1, err
	}
	return kit.RunTier(m), nil
}

type space struct{ *kit.Space }

// shared returns a namespace for a test that runs beside others.
func shared(t *testing.T) space {
	t.Parallel()
	return alone(t)
}

// alone returns a namespace for a test that disturbs the servers, or a further one for any test.
func alone(t *testing.T, suffix ...string) space {
	return space{kit.NewSpace(t, host.Access, suffix...)}
}

func (s space) startController() {
	s.T.Helper()
	var err error
	controller, err = host.StartInstalledController(context.WithoutCancel(s.Ctx))
	s.Must(err)
}

func (s space) objects() []unstructured.Unstructured {
	s.T.Helper()
	all, err := kit.ListAll(s.Ctx, s, s.Name, everyKind)
	s.Must(err)
	return all
}

// in runs a command on an Instance.
func (s space) in(name, command string) string {
	s.T.Helper()
	return s.Text(host.SSH(s.Ctx, gateway, s.Key(name), command))
}

// succeedPods does as a kubelet would once so many pods of Jobs have run.
func succeedPods(ctx context.Context, namespace string, count int) error {
	return kit.Eventually(ctx, kit.Timeout, func() error {
		var list corev1.PodList
		if err := host.List(ctx, &list, client.InNamespace(namespace), client.HasLabels{"job-name"}); err != nil {
			return err
		}
		for _, pod := range list.Items {
			if pods.Finished(&pod) || count == 0 {
				continue
			}
			pod.Status.Phase = corev1.PodSucceeded
			if err := host.Status().Update(ctx, &pod); err != nil {
				return err
			}
			count--
		}
		if count > 0 {
			return fmt.Errorf("%d more pods of Jobs are awaited", count)
		}
		return nil
	})
}

func instanceType(name string) string {
	return "{apiVersion: dormouse.dev/v1alpha1, kind: InstanceType, metadata: {name: " + name +
		"}, capabilities: {cpu: 1, memory: 128Mi}}\n"
}

func join(manifests ...string) string { return strings.Join(manifests, "\n---\n") }

var (
	object = kit.ObjectYAML
	guest  = fmt.Sprintf("image: 'host:tiny', rootDiskSize: 128Mi, allowFrom: [{cidr: 198.18.0.0/16}], sshKeys: [%q], ", kit.AuthorizedKey)
	lan    = join(object("Network", "lan", ""), object("Subnet", "lan", "networkRef: {name: lan}, cidrs: [10.0.0.0/24]"))
)

const (
	podTemplate = "template: {spec: {restartPolicy: Never, containers: [{name: main, image: work}]}}"
	phone       = "index: 0, image: '" + kit.StandInImage + "', "
	// onData is a task that needs no Android to boot.
	onData   = "instances: [{name: pixel}], suspendInstance: true, android: None, integrations: [{name: tool, image: tools}], "
	attached = "instanceTypeRef: {name: tiny}, disks: [{name: data, diskRef: {name: data}}], networkInterfaces: [{name: " +
		"lan, subnetRef: {name: lan}}], "
	mayEdit = "{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: members}, roleRef: {kind: " +
		"ClusterRole, name: edit}, subjects: [{kind: ServiceAccount, name: default}]}"
	theirs = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: theirs},
  spec: {replicas: 3, selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: main, image: web}]}}}}`
	seedMember = "{name: seed, object: {apiVersion: batch/v1, kind: Job, spec: {" + podTemplate + "}}}"
	dbMember   = "{name: db, object: {apiVersion: dormouse.dev/v1alpha1, kind: Application, spec: {image: db, replicas: 0, storage: " +
		"{mountPath: /data, size: 1Gi}}}}"
)
