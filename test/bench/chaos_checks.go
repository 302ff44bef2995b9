//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/install"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/test/internal/kit"
)

const (
	// slowRecovery is the time after which a recovery is explained in the log.
	slowRecovery = 20 * time.Second
	// slowCheck is the time after which one check is part of that explanation.
	slowCheck = 5 * time.Second
)

// invariant is something that must hold again after a fault.
type invariant struct {
	name  string
	holds func(context.Context) error
}

// check waits until all is as it was. Reading the stores wakes whatever was put to sleep.
func (w *world) check(ctx context.Context) error {
	started := time.Now()
	time.Sleep(time.Second / 2)
	runsEnded := w.traffic.allRunsEnded(w.traffic.acceptedSoFar())
	invariants := []invariant{
		{"servers", w.serversReady},
		{"stores", w.marksKept},
		{"objects", w.allReady},
		{"children", w.childrenKept},
		{"facts", w.factsKept},
		{"leaks", func(ctx context.Context) error { return w.noLeaks(ctx, 1) }},
		{"runs", func(context.Context) error { return runsEnded() }},
		{"traffic", func(ctx context.Context) error { return w.traffic.flows(ctx, w.from) }},
	}
	var obstacles []string
	var last string
	err := kit.Eventually(ctx, recovery, func() error {
		for _, one := range invariants {
			asked := time.Now()
			err := one.holds(ctx)
			// A check that hangs and then passes is an obstacle too.
			if outcome := fmt.Sprintf("%s: %v", one.name, err); (err != nil && outcome != last) || time.Since(asked) > slowCheck {
				last = outcome
				obstacles = append(
					obstacles,
					fmt.Sprintf("    from %4.1fs to %4.1fs, %.300s", asked.Sub(started).Seconds(), time.Since(started).Seconds(), outcome),
				)
			}
			if err != nil {
				time.Sleep(time.Second / 2)
				return err
			}
		}
		return nil
	})
	if time.Since(started) > slowRecovery {
		log.Printf("the next recovery was slow:\n%s", strings.Join(obstacles, "\n"))
	}
	return err
}

// serversReady includes a leader that acts, since the others' work would pass for it until its Lease has run out.
func (w *world) serversReady(ctx context.Context) error {
	if pending, err := install.Pending(ctx, w, kit.System); err != nil || pending != "" {
		return errors.Join(errors.New(pending), err)
	}
	err := kit.ApplyYAML(ctx, w, chaosNamespace, kit.ObjectYAML("FlowProject", "probe", fmt.Sprint("description: after ", len(w.marks))))
	if err != nil {
		return err
	}
	return kit.Eventually(ctx, time.Second, func() error {
		var probe v1alpha1.FlowProject
		err := w.Get(ctx, client.ObjectKey{Namespace: chaosNamespace, Name: "probe"}, &probe)
		if err != nil || probe.Status.ObservedGeneration != probe.Generation {
			return errors.Join(errors.New("no controller leads"), err)
		}
		return nil
	})
}

func (w *world) allReady(ctx context.Context) error {
	objects, err := kit.ListAll(ctx, w, chaosNamespace, kit.OurKinds)
	for _, found := range objects {
		empty, _ := w.Scheme().New(found.GroupVersionKind())
		object, reports := empty.(v1alpha1.Object)
		if reports && runtime.DefaultUnstructuredConverter.FromUnstructured(found.Object, object) == nil {
			status := object.GetCommonStatus()
			if status.ObservedGeneration != found.GetGeneration() ||
				!meta.IsStatusConditionTrue(status.Conditions, v1alpha1.ConditionReady) {
				return fmt.Errorf("%s is not ready: %v", kit.NameOf(&found), status.Conditions)
			}
		}
	}
	return err
}

func (w *world) listChildren(ctx context.Context) ([]unstructured.Unstructured, error) {
	all, err := kit.ListAll(ctx, w, chaosNamespace, slices.Concat(kit.ChildKinds, kit.OurKinds))
	return slices.DeleteFunc(all, func(object unstructured.Unstructured) bool { return !kit.IsChild(&object) }), err
}

// describeChildren gives a line for each, which has all that any of the edits changes.
func (w *world) describeChildren(ctx context.Context) (lines []string, err error) {
	all, err := w.listChildren(ctx)
	listenPorts := listenPortsOf(all)
	for _, child := range all {
		line := fmt.Sprintf("%s has %d owners", kit.NameOf(&child), len(child.GetOwnerReferences()))
		for _, path := range strings.Fields(
			"spec.replicas spec.template.spec.containers spec.ports spec.port spec.selector spec.ingress spec.suspend subjects") {
			if value, found, _ := unstructured.NestedFieldNoCopy(child.Object, strings.Split(path, ".")...); found {
				text, _ := json.Marshal(value)
				line += " " + string(text)
			}
		}
		if endpoints, found, _ := unstructured.NestedSlice(child.Object, "endpoints"); found {
			line += fmt.Sprintf(" %d endpoints", len(endpoints))
		}
		lines = append(lines, listenPorts.Replace(line))
	}
	slices.Sort(lines)
	return lines, err
}

// listenPortsOf puts a FlowNode's name in the place of its port. A FlowNode that is created again gets another port, to which
// its Service must then lead.
func listenPortsOf(children []unstructured.Unstructured) *strings.Replacer {
	var pairs []string
	for _, child := range children {
		if port, found, _ := unstructured.NestedInt64(child.Object, "status", "listenPort"); found {
			pairs = append(pairs, fmt.Sprint(`"targetPort":`, port), `"targetPort":`+kit.NameOf(&child))
		}
	}
	return strings.NewReplacer(pairs...)
}

func (w *world) childrenKept(ctx context.Context) error {
	now, err := w.describeChildren(ctx)
	if err == nil && !slices.Equal(now, w.children) {
		err = fmt.Errorf("the children differ:\n%s", cmp.Diff(w.children, now))
	}
	return err
}

// readFacts has what no fault may change: the overrides, a sleep that nobody has ended, and the one run of a Job.
func (w *world) readFacts(ctx context.Context) (string, error) {
	var apps [4]v1alpha1.Application
	var err error
	for i, name := range []string{"busy", "held", "idle", "once"} {
		err = errors.Join(err, w.Get(ctx, client.ObjectKey{Namespace: chaosNamespace, Name: name}, &apps[i]))
	}
	busy := apps[0].Status
	held := apps[1].Status
	idle := apps[2].Status
	once := apps[3].Status
	facts, _ := json.Marshal([]v1alpha1.ApplicationStatus{
		{PowerStatus: v1alpha1.PowerStatus{Woken: busy.Woken}},
		{PowerStatus: v1alpha1.PowerStatus{Suspended: held.Suspended, State: held.State, LastWake: held.LastWake}},
		{PowerStatus: v1alpha1.PowerStatus{State: idle.State, LastWake: idle.LastWake}},
		{LastRun: once.LastRun},
	})
	return string(facts), err
}

func (w *world) factsKept(ctx context.Context) error {
	now, err := w.readFacts(ctx)
	if err == nil && now != w.facts {
		err = fmt.Errorf("this was so:\n%s\nand now:\n%s", w.facts, now)
	}
	return err
}

// noLeaks looks for ports that no route has, pods that nothing wants, and guests beyond so many.
func (w *world) noLeaks(ctx context.Context, guests int) error {
	var routes v1alpha1.WakeRouteList
	var claims v1alpha1.PortClaimList
	var running corev1.PodList
	err := errors.Join(w.List(ctx, &routes), w.List(ctx, &claims), w.List(ctx, &running, client.InNamespace(chaosNamespace)))
	if err != nil {
		return err
	}
	ports := 0
	for _, route := range routes.Items {
		ports += len(route.Spec.Ports)
	}
	held := slices.DeleteFunc(claims.Items, func(claim v1alpha1.PortClaim) bool { return claim.Spec.ReleasedAt != nil })
	if len(held) != ports {
		return fmt.Errorf("%d ports are claimed for %d", len(held), ports)
	}
	if at := slices.IndexFunc(running.Items, func(pod corev1.Pod) bool { return !pods.Ready(&pod) }); at >= 0 {
		return fmt.Errorf("the pod %s is left over, or not ready", running.Items[at].Name)
	}
	commands, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	found := slices.DeleteFunc(commands, func(path string) bool {
		line, _ := os.ReadFile(path)
		return !strings.Contains(string(line), "qemu-system")
	})
	if len(found) != guests {
		return fmt.Errorf("%d guests run, and not %d", len(found), guests)
	}
	return nil
}
