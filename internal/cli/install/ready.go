package install

import (
	"context"
	"fmt"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/internal/reconcile/rollout"
)

// Pending describes what the release is still waiting for, or returns "" once all of its workloads have rolled out. It
// fails if a pod cannot start, which Helm's own wait would only report as a timeout.
func Pending(ctx context.Context, api client.Reader, namespace string) (string, error) {
	var deployments appsv1.DeploymentList
	err := api.List(ctx, &deployments, client.InNamespace(namespace), client.MatchingLabels{"app.kubernetes.io/name": "dormouse"})
	if err != nil {
		return "", err
	}
	var daemons appsv1.DaemonSetList
	err = api.List(ctx, &daemons, client.InNamespace(namespace), client.MatchingLabels{"app.kubernetes.io/name": "dormouse"})
	if err != nil {
		return "", err
	}
	for _, deployment := range deployments.Items {
		if progress := rollout.Of(&deployment); !progress.Complete {
			hasNewPods := progress.Observed && deployment.Status.UpdatedReplicas > 0
			return explainWait(ctx, api, &deployment, deployment.Spec.Selector, hasNewPods)
		}
	}
	for _, daemon := range daemons.Items {
		if progress := rollout.Of(&daemon); !progress.Complete {
			hasNewPods := progress.Observed && daemon.Status.UpdatedNumberScheduled > 0
			return explainWait(ctx, api, &daemon, daemon.Spec.Selector, hasNewPods)
		}
	}
	return "", nil
}

// explainWait describes why a workload has not rolled out. It fails only if hasNewPods is set, because until then the
// newest pods are the previous revision's, which this upgrade may be about to fix.
func explainWait(
	ctx context.Context,
	api client.Reader,
	workload client.Object,
	selector *metav1.LabelSelector,
	hasNewPods bool,
) (string, error) {
	var list corev1.PodList
	err := api.List(ctx, &list, client.InNamespace(workload.GetNamespace()), client.MatchingLabels(selector.MatchLabels))
	if err != nil {
		return "", err
	}
	switch problem := pods.Diagnose(list.Items, time.Now(), time.Hour).Problem; {
	case problem == nil:
		return "waiting for " + workload.GetName(), nil
	case problem.Stalled && hasNewPods:
		return "", fmt.Errorf("%s cannot start: %w", workload.GetName(), problem)
	default:
		return workload.GetName() + ": " + problem.Message, nil
	}
}
