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
	defaultJoinTimeout, defaultDrainTimeout = 15 * time.Minute, 10 * time.Minute
	maxLabels                               = 32
	// cordonMark tells a cordon of ours from one of the cluster's users.
	cordonMark = "dormouse.dev/leaving"
)

// NodeName returns the name of a node's Node.
func NodeName(node *v1alpha1.DevenvNode) string { return cmp.Or(node.Hostname, node.Name) }

func (p *Pass) overdue(since metav1.Time, timeout v1alpha1.Duration, fallback time.Duration) bool {
	// No work is done while it is stopped.
	if wake := p.Status.LastWake; wake != nil && wake.Cause == v1alpha1.WakeByResume && wake.Time.After(since.Time) {
		since = wake.Time
	}
	return p.Now.Sub(since.Time) > timeout.Or(fallback)
}

// Late reports whether a node should have joined by now, and has not.
func (p *Pass) Late(node *v1alpha1.DevenvNode) bool {
	return !node.Joined && p.overdue(node.CreatedAt, p.Spec.JoinTimeout, defaultJoinTimeout)
}

// busyWith names work that needs the cluster awake. Work that is overdue does not, or a fault would keep it from ever sleeping.
func (p *Pass) busyWith() (work string) {
	if p.Status.Bootstrapped == "" && !p.overdue(p.CreationTimestamp, p.Spec.JoinTimeout, defaultJoinTimeout) {
		work = "its first start"
	}
	for _, node := range slices.Concat(p.Status.Workers, p.Status.GPUs) {
		if !node.Joined && !p.overdue(node.CreatedAt, p.Spec.JoinTimeout, defaultJoinTimeout) {
			work = "a node that is joining"
		}
	}
	for _, node := range p.Status.PendingDeletion {
		if !p.overdue(node.Since, p.Spec.DrainTimeout, defaultDrainTimeout) {
			work = "a node that is leaving"
		}
	}
	return work
}

// readNodes notes how each node stands, and reports those that are not ready.
func (p *Pass) readNodes(ctx context.Context, inside *Inside, seen Observation) error {
	list, err := inside.CoreV1().Nodes().List(ctx, metav1.ListOptions{ResourceVersion: "0"})
	if err != nil {
		return err
	}
	p.EachNode(func(pool v1alpha1.Pool, node *v1alpha1.DevenvNode) {
		if _, chosen := seen.Pools[pool]; !chosen {
			return
		}
		leaving := slices.ContainsFunc(p.Status.PendingDeletion, func(other v1alpha1.LeavingNode) bool { return other.Name == node.Name })
		node.Ready = false
		if at := slices.IndexFunc(list.Items, func(n corev1.Node) bool { return n.Name == NodeName(node) }); at >= 0 {
			noteNode(node, &list.Items[at])
			err = errors.Join(err, setCordon(ctx, inside, &list.Items[at], leaving))
		}
		switch {
		case node.Ready || leaving:
		case node.Joined:
			p.Report.Add(health.Waiting(v1alpha1.ReasonNodeNotReady,
				"the node %s is not ready; see why with kubectl describe node, in the cluster",
				NodeName(node)))
		case p.Late(node):
			p.Report.Add(health.Stalled(v1alpha1.ReasonNodeNotJoined,
				"the node %s has not joined within joinTimeout; "+
					"see its machine's log, as with dormouse logs -n %s %[1]s, or scale down and up for another",
				node.Name, p.Namespace))
		default:
			p.Report.Add(health.Waiting(v1alpha1.ReasonBooting, "waiting for the node %s to join", node.Name))
		}
	})
	return err
}

// reportOutdated keeps a cluster from seeming settled between two steps of a replacement.
func (p *Pass) reportOutdated(seen Observation) {
	p.EachNode(func(pool v1alpha1.Pool, node *v1alpha1.DevenvNode) {
		if shape, chosen := seen.Pools[pool]; chosen && node.Revision != shape.Revision && !node.Borrowed {
			p.Report.Add(health.Waiting(v1alpha1.ReasonRollingOut, "the node %s is out of date, and is replaced once the others are ready",
				node.Name))
		}
	})
}

func noteNode(into *v1alpha1.DevenvNode, node *corev1.Node) {
	into.Ready = slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
	into.Joined = into.Joined || into.Ready
	into.Version = short(node.Status.NodeInfo.KubeletVersion)
	into.Labels = map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(node.Labels))[:min(len(node.Labels), maxLabels)] {
		into.Labels[short(key)] = short(node.Labels[key])
	}
	for _, address := range node.Status.Addresses {
		if address.Type == corev1.NodeInternalIP {
			into.Address = short(address.Address)
		}
	}
}

func setCordon(ctx context.Context, inside *Inside, node *corev1.Node, leaving bool) error {
	_, marked := node.Annotations[cordonMark]
	if marked == leaving && (!leaving || node.Spec.Unschedulable) {
		return nil
	}
	mark := map[bool]string{true: `"true"`, false: "null"}[leaving]
	_, err := inside.CoreV1().Nodes().Patch(ctx, node.Name, types.MergePatchType,
		fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%s}},"spec":{"unschedulable":%t}}`, cordonMark, mark, leaving),
		metav1.PatchOptions{})
	return client.IgnoreNotFound(err)
}

// removeNodes takes each leaving node a step further.
// Its machine is touched only in a later pass than that which stores that it is drained.
func (p *Pass) removeNodes(ctx context.Context, inside *Inside, provider Provider) {
	var remaining []v1alpha1.LeavingNode
	for _, node := range p.Status.PendingDeletion {
		var err error
		if !node.Drained {
			err = p.drain(ctx, inside, &node)
			if err == nil {
				node.Drained, err = true, health.Waiting(v1alpha1.ReasonDeleting, "the node %s has been drained", node.Name)
			}
		} else if err = provider.Release(ctx, p, node.DevenvNode); err == nil {
			err = Unanswered(
				"deleting a node",
				client.IgnoreNotFound(inside.CoreV1().Nodes().Delete(ctx, NodeName(&node.DevenvNode), metav1.DeleteOptions{})),
			)
		}
		if err != nil {
			p.Report.Add(err)
			remaining = append(remaining, node)
		}
	}
	if len(remaining) < len(p.Status.PendingDeletion) {
		p.RequeueAfter(changingPoll)
	}
	p.Status.PendingDeletion = remaining
}

// drain evicts the pods of a node that has been cordoned, and returns a problem while any is left.
func (p *Pass) drain(ctx context.Context, inside *Inside, node *v1alpha1.LeavingNode) error {
	list, err := inside.CoreV1().Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + NodeName(&node.DevenvNode)})
	if err != nil {
		return Unanswered("listing pods", err)
	}
	var left []string
	for _, pod := range list.Items {
		_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
		owner := metav1.GetControllerOfNoCopy(&pod)
		name := pod.Namespace + "/" + pod.Name
		// A kubelet that is gone will never say that its pods have ended.
		if static || owner != nil && owner.Kind == "DaemonSet" || pods.Finished(&pod) || pod.DeletionTimestamp != nil && !node.Ready {
			continue
		}
		if pod.DeletionTimestamp == nil {
			// The client's own retries would wait ten seconds for each refusal.
			err := inside.CoreV1().RESTClient().Post().Namespace(pod.Namespace).Resource("pods").Name(pod.Name).SubResource(
				"eviction",
			).MaxRetries(0).
				Body(&policyv1.Eviction{ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name}}).Do(ctx).Error()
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
	case p.overdue(node.Since, p.Spec.DrainTimeout, defaultDrainTimeout):
		return health.Stalled(v1alpha1.ReasonDrainBlocked, "the node %s still has %s; relax the budget, delete the pod, or scale up again",
			node.Name, health.Some(left))
	}
	return health.Waiting(v1alpha1.ReasonDeleting, "draining the node %s of %s", node.Name, health.Some(left))
}
