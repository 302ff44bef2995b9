package devenv

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

const (
	defaultJoinTimeout  = 15 * time.Minute
	defaultDrainTimeout = 10 * time.Minute
	maxLabels           = 32
	// cordonAnnotation marks the Nodes that Dormouse cordoned, to tell them from those that a user cordoned.
	cordonAnnotation = "dormouse.dev/leaving"
)

// NodeName returns the name of the Node object that node registers inside the cluster.
func NodeName(node *v1alpha1.DevenvNode) string { return cmp.Or(node.Hostname, node.Name) }

func (p *Pass) timedOut(since metav1.Time, timeout v1alpha1.Duration, fallback time.Duration) bool {
	// Nothing makes progress while the cluster is suspended, so the timeout restarts when it is resumed.
	if wake := p.Status.LastWake; wake != nil && wake.Cause == v1alpha1.WakeByResume && wake.Time.After(since.Time) {
		since = wake.Time
	}
	return p.Now.Sub(since.Time) > timeout.Or(fallback)
}

// JoinTimedOut reports whether node has failed to join within spec.joinTimeout.
func (p *Pass) JoinTimedOut(node *v1alpha1.DevenvNode) bool {
	return !node.Joined && p.timedOut(node.CreatedAt, p.Spec.JoinTimeout, defaultJoinTimeout)
}

// pendingWork describes work in progress that needs the cluster awake, or returns "". Work that has timed out does not
// count, or a failure would keep the cluster awake forever.
func (p *Pass) pendingWork() (work string) {
	if p.Status.Bootstrapped == "" && !p.timedOut(p.CreationTimestamp, p.Spec.JoinTimeout, defaultJoinTimeout) {
		work = "its first start"
	}
	for _, node := range slices.Concat(p.Status.Workers, p.Status.GPUs) {
		if !node.Joined && !p.timedOut(node.CreatedAt, p.Spec.JoinTimeout, defaultJoinTimeout) {
			work = "a node that is joining"
		}
	}
	for _, node := range p.Status.PendingDeletion {
		if !p.timedOut(node.Since, p.Spec.DrainTimeout, defaultDrainTimeout) {
			work = "a node that is leaving"
		}
	}
	return work
}

// isLeaving reports whether the named node is pending deletion.
func (p *Pass) isLeaving(name string) bool {
	return slices.ContainsFunc(p.Status.PendingDeletion, func(node v1alpha1.LeavingNode) bool { return node.Name == name })
}

// syncNodes copies the state of each Node to status, cordons those that are leaving, and reports those that are not ready.
func (p *Pass) syncNodes(ctx context.Context, inside *Inside, observed Observation) error {
	list, err := inside.CoreV1().Nodes().List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return err
	}
	var errs []error
	p.EachNode(func(pool v1alpha1.Pool, node *v1alpha1.DevenvNode) {
		if _, planned := observed.Pools[pool]; !planned {
			return
		}
		leaving := p.isLeaving(node.Name)
		node.Ready = false
		if at := slices.IndexFunc(list.Items, func(n corev1.Node) bool { return n.Name == NodeName(node) }); at >= 0 {
			recordNode(node, &list.Items[at])
			errs = append(errs, setCordon(ctx, inside, &list.Items[at], leaving))
		}
		switch {
		case node.Ready || leaving:
		case node.Joined:
			p.Report.Add(health.Waiting(v1alpha1.ReasonNodeNotReady,
				"the node %s is not ready; see why with kubectl describe node, in the cluster",
				NodeName(node)))
		case p.JoinTimedOut(node):
			p.Report.Add(health.Stalled(v1alpha1.ReasonNodeNotJoined,
				"the node %s has not joined within joinTimeout; "+
					"see its machine's log, as with dormouse logs -n %s %[1]s, or scale down and up for another",
				node.Name, p.Namespace))
		default:
			p.Report.Add(health.Waiting(v1alpha1.ReasonBooting, "waiting for the node %s to join", node.Name))
		}
	})
	return errors.Join(errs...)
}

// reportOutdated reports each node that is still to be replaced, so that the Devenv does not look Ready between two
// steps of a rollout.
func (p *Pass) reportOutdated(observed Observation) {
	p.EachNode(func(pool v1alpha1.Pool, node *v1alpha1.DevenvNode) {
		if template, planned := observed.Pools[pool]; planned && node.Revision != template.Revision && !node.Borrowed {
			p.Report.Add(health.Waiting(v1alpha1.ReasonRollingOut, "the node %s is out of date, and is replaced once the others are ready",
				node.Name))
		}
	})
}

func recordNode(into *v1alpha1.DevenvNode, node *corev1.Node) {
	into.Ready = slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
	into.Joined = into.Joined || into.Ready
	into.Version = clip(node.Status.NodeInfo.KubeletVersion)
	into.Labels = map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(node.Labels))[:min(len(node.Labels), maxLabels)] {
		into.Labels[clip(key)] = clip(node.Labels[key])
	}
	for _, address := range node.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			into.Address = clip(address.Address)
		}
	}
}

func setCordon(ctx context.Context, inside *Inside, node *corev1.Node, leaving bool) error {
	_, marked := node.Annotations[cordonAnnotation]
	// A cordon that the user set gets no mark, so it stays if the node is kept after all.
	if leaving && node.Spec.Unschedulable || !leaving && !marked {
		return nil
	}
	mark := "null" // In a merge patch, null removes the annotation.
	if leaving {
		mark = `"true"`
	}
	_, err := inside.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType,
		fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}},"spec":{"unschedulable":%t}}`, cordonAnnotation, mark, leaving),
		metav1.PatchOptions{})
	return client.IgnoreNotFound(err)
}

// removeNodes advances the removal of each node that is pending deletion, and drops those that are gone from status.
func (p *Pass) removeNodes(ctx context.Context, inside *Inside, provider Provider) {
	var remaining []v1alpha1.LeavingNode
	for _, node := range p.Status.PendingDeletion {
		if err := p.removeNode(ctx, inside, provider, &node); err != nil {
			p.Report.Add(err)
			remaining = append(remaining, node)
		}
	}
	if len(remaining) < len(p.Status.PendingDeletion) {
		p.RequeueAfter(changingPoll)
	}
	p.Status.PendingDeletion = remaining
}

// removeNode takes the next step in removing node, and returns nil once it is gone.
// The machine is released only in a later reconcile than the drain, after status has recorded that the node is drained.
func (p *Pass) removeNode(ctx context.Context, inside *Inside, provider Provider, node *v1alpha1.LeavingNode) error {
	if !node.Drained {
		if err := p.drain(ctx, inside, node); err != nil {
			return err
		}
		node.Drained = true
		return health.Waiting(v1alpha1.ReasonDeleting, "the node %s has been drained", node.Name)
	}
	if err := provider.Release(ctx, p, node.DevenvNode); err != nil {
		return err
	}
	err := inside.CoreV1().Nodes().Delete(ctx, NodeName(&node.DevenvNode), metav1.DeleteOptions{})
	return ClusterError("deleting a node", client.IgnoreNotFound(err))
}

// drain evicts the pods of a cordoned node, and returns a problem while any is left.
func (p *Pass) drain(ctx context.Context, inside *Inside, node *v1alpha1.LeavingNode) error {
	list, err := inside.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + NodeName(&node.DevenvNode)})
	if err != nil {
		return ClusterError("listing pods", err)
	}
	var left []string
	for _, pod := range list.Items {
		_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
		owner := metav1.GetControllerOfNoCopy(&pod)
		name := pod.Namespace + "/" + pod.Name
		// Do not wait for a terminating pod on a node that is not ready, because no kubelet will confirm that it has
		// ended.
		if static || owner != nil && owner.Kind == "DaemonSet" || pods.Finished(&pod) || pod.DeletionTimestamp != nil && !node.Ready {
			continue
		}
		if pod.DeletionTimestamp == nil {
			err := evict(ctx, inside, &pod)
			if apierrors.IsTooManyRequests(err) {
				name += ", which a disruption budget protects"
			} else if client.IgnoreNotFound(err) != nil {
				name += fmt.Sprintf(" (%v)", err)
			}
		}
		left = append(left, name)
	}
	switch {
	case len(left) == 0:
		return nil
	case p.timedOut(node.Since, p.Spec.DrainTimeout, defaultDrainTimeout):
		return health.Stalled(v1alpha1.ReasonDrainBlocked, "the node %s still has %s; relax the budget, delete the pod, or scale up again",
			node.Name, health.Some(left))
	}
	return health.Waiting(v1alpha1.ReasonDeleting, "draining the node %s of %s", node.Name, health.Some(left))
}

// evict asks for the eviction of pod once. client-go would otherwise retry each refusal after a wait of ten seconds.
func evict(ctx context.Context, inside *Inside, pod *corev1.Pod) error {
	eviction := &policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}
	return inside.CoreV1().RESTClient().Post().
		Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource("eviction").
		MaxRetries(0).
		Body(eviction).
		Do(ctx).
		Error()
}
