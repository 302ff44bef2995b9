package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/controller"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

var (
	resizingKubelet  = version.MustParseGeneric("1.33")
	reclaimingKernel = version.MustParseGeneric("5.19")
)

// dozing says what each node can do for a pod that dozes. Nodes that are alike share a finding.
func (c Cluster) dozing(ctx context.Context) []Finding {
	var deployment appsv1.Deployment
	if err := c.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: controller.Name}, &deployment); err != nil {
		return nil
	}
	isSwitch := func(arg string) bool { return strings.HasPrefix(arg, "--doze-after=") }
	isOn := slices.ContainsFunc(deployment.Spec.Template.Spec.Containers[0].Args, isSwitch)

	var nodes corev1.NodeList
	var agents corev1.PodList
	if err := c.List(ctx, &nodes); err != nil {
		return []Finding{unreadable("Nodes", err)}
	}
	if err := c.List(ctx, &agents, client.InNamespace(c.Namespace), client.HasLabels{v1alpha1.LabelNodeAgent}); err != nil {
		return []Finding{unreadable("the node agent's pods", err)}
	}

	var findings []Finding
	names := map[Finding][]string{}
	for _, node := range nodes.Items {
		hasAgent := slices.ContainsFunc(agents.Items, func(pod corev1.Pod) bool { return pod.Spec.NodeName == node.Name && pods.Ready(&pod) })
		found := dozingOn(node.Status.NodeInfo, hasAgent || !isOn)
		if !isOn {
			found = pass("it is switched off; with doze.enabled, " + found.Message)
		}
		if names[found] == nil {
			findings = append(findings, found)
		}
		names[found] = append(names[found], node.Name)
	}
	for i, found := range findings {
		findings[i].Message += " (" + health.Some(names[found]) + ")"
	}
	return findings
}

func dozingOn(node corev1.NodeSystemInfo, hasAgent bool) Finding {
	kubelet, kubeletErr := version.ParseGeneric(node.KubeletVersion)
	kernel, kernelErr := version.ParseGeneric(node.KernelVersion)
	switch {
	case !hasAgent:
		return warn("nothing dozes, as no node agent is ready", "see: kubectl describe daemonset dormouse-node-agent")
	case kubeletErr == nil && kubelet.LessThan(resizingKubelet):
		return warn("requests cannot shrink, so dozing frees no room for the scheduler", "upgrade to Kubernetes 1.33 or later")
	case node.Swap == nil || node.Swap.Capacity == nil || *node.Swap.Capacity == 0:
		return warn("dozing frees only CPU requests, as there is no swap", "add swap, as docs/dozing.md describes, and restart the kubelet")
	case kernelErr == nil && kernel.LessThan(reclaimingKernel):
		return warn("on cgroup v2, this kernel cannot page a pod out", "use Linux 5.19 or later")
	}
	return pass(fmt.Sprintf("dozing can free up to %.1f GiB of memory requests on each node", float64(*node.Swap.Capacity)/(1<<30)))
}
