//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/controller"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/test/internal/kit"
)

// fault does harm, and says what.
type fault func(*world, context.Context) (string, error)

var faults = slices.Concat(
	[]fault{
		(*world).killLeader, (*world).killAPIServer,
		killOne(kit.System, "dormouse-gateway-"),
		killOne(kit.System, "dormouse-gateway-"),
		killOne(kit.System, "dormouse-node-agent-"),
		killOne(kit.System, "dormouse-agent-"),
		killOne(kit.System, "dormouse-runtime-"),
		killOne(chaosNamespace, "dormouse-flow-standard-"), killOne(chaosNamespace, "dormouse-flowstore-"),
	},
	slices.Repeat([]fault{(*world).deleteChild}, 5), slices.Repeat([]fault{(*world).editChild}, 3),
)

func (w *world) killAPIServer(context.Context) (string, error) {
	pid, err := kit.FindProcess("--client-ca-file=" + w.Dir.Path("pki"))
	if err == nil {
		err = syscall.Kill(pid, syscall.SIGKILL)
	}
	return "kill the API server", err
}

func (w *world) killLeader(ctx context.Context) (string, error) {
	var lease coordinationv1.Lease
	if err := w.Get(ctx, client.ObjectKey{Namespace: kit.System, Name: controller.Name}, &lease); err != nil {
		return "kill the leader", err
	}
	pod, _, _ := strings.Cut(ptr.Deref(lease.Spec.HolderIdentity, ""), "_")
	return killOne(kit.System, pod)(w, ctx)
}

// killOne kills the process of a pod whose name has a prefix. It then deletes the pod, as the kubelet would wait ever longer to restart it.
func killOne(namespace, prefix string) fault {
	return func(w *world, ctx context.Context) (string, error) {
		var list corev1.PodList
		err := w.List(ctx, &list, client.InNamespace(namespace))
		running := slices.DeleteFunc(list.Items, func(pod corev1.Pod) bool {
			return !strings.HasPrefix(pod.Name, prefix) || !pods.Ready(&pod)
		})
		if len(running) == 0 {
			return "kill " + prefix, errors.Join(errors.New("there is no such pod"), err)
		}
		pod := &running[w.random.Uint32()%uint32(len(running))]
		return "kill " + pod.Name, errors.Join(killContainer(pod), w.Delete(ctx, pod, client.GracePeriodSeconds(0)))
	}
}

func killContainer(pod *corev1.Pod) error {
	pids := processesOf(pod)
	if len(pids) == 0 {
		return fmt.Errorf("pod %s has no process", pod.Name)
	}
	for _, pid := range pids {
		// One that has ended with another is as good as killed.
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	return nil
}

// processesOf returns those of a pod's first container.
func processesOf(pod *corev1.Pod) (pids []int) {
	_, id, _ := strings.Cut(pod.Status.ContainerStatuses[0].ContainerID, "://")
	paths, _ := filepath.Glob("/proc/[0-9]*/cgroup")
	for _, path := range paths {
		if cgroups, _ := os.ReadFile(path); id != "" && strings.Contains(string(cgroups), id) {
			pid, _ := strconv.Atoi(filepath.Base(filepath.Dir(path)))
			pids = append(pids, pid)
		}
	}
	return pids
}

// pick chooses one of the children that existed at the start, so that a seed always picks the same.
func (w *world) pick(ctx context.Context, suits func(kind string) bool) (*unstructured.Unstructured, error) {
	var names []string
	for _, line := range w.children {
		name, _, _ := strings.Cut(line, " ")
		if kind, _, _ := strings.Cut(name, "/"); suits(kind) {
			names = append(names, name)
		}
	}
	chosen := names[w.random.IntN(len(names))]
	all, err := w.listChildren(ctx)
	if at := slices.IndexFunc(all, func(child unstructured.Unstructured) bool { return kit.NameOf(&child) == chosen }); at >= 0 {
		return &all[at], nil
	}
	// Its owner has just gone to sleep.
	return nil, err
}

// deleteChild spares what holds data, since to delete that is to ask for its loss.
func (w *world) deleteChild(ctx context.Context) (string, error) {
	child, err := w.pick(ctx, func(kind string) bool { return kind != "PersistentVolumeClaim" && kind != "Secret" })
	if err != nil {
		return "delete a child", err
	} else if child == nil {
		return w.deleteChild(ctx)
	}
	return "delete " + kit.NameOf(child), client.IgnoreNotFound(w.Delete(ctx, child, client.PropagationPolicy("Background")))
}

// edits are JSON patches, by kind.
var edits = map[string][]string{
	"Deployment": {
		`{"op":"replace","path":"/spec/replicas","value":0}`, `{"op":"replace","path":"/spec/replicas","value":3}`,
		`{"op":"replace","path":"/spec/template/spec/containers/0/image","value":"test.invalid/missing:1"}`,
		`{"op":"remove","path":"/metadata/ownerReferences"}`, `{"op":"remove","path":"/metadata/labels/app.kubernetes.io~1managed-by"}`,
	},
	"Service": {
		`{"op":"replace","path":"/spec/ports/0/targetPort","value":1}`,
		`{"op":"add","path":"/spec/selector","value":{"some":"other"}}`,
	},
	"EndpointSlice": {`{"op":"replace","path":"/endpoints","value":[]}`, `{"op":"replace","path":"/ports/0/port","value":1}`},
	"NetworkPolicy": {`{"op":"replace","path":"/spec/ingress","value":[{}]}`},
	"CronJob":       {`{"op":"replace","path":"/spec/suspend","value":true}`},
	"RoleBinding":   {`{"op":"remove","path":"/subjects"}`},
	"WakeRoute":     {`{"op":"remove","path":"/spec/ports"}`},
	"Application":   {`{"op":"replace","path":"/spec/port","value":1}`},
}

func (w *world) editChild(ctx context.Context) (string, error) {
	child, err := w.pick(ctx, func(kind string) bool { return edits[kind] != nil })
	if err != nil {
		return "edit a child", err
	} else if child == nil {
		return w.editChild(ctx)
	}
	edit := edits[child.GetKind()][w.random.IntN(len(edits[child.GetKind()]))]
	return "edit " + kit.NameOf(child) + ": " + edit, w.Patch(
		ctx,
		child,
		client.RawPatch(types.JSONPatchType, []byte("["+edit+"]")),
		client.FieldOwner("by-hand"),
	)
}
