package doze

import (
	"context"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

const (
	// stuckAfter is how long a pod may wait for room on its node before it is replaced by one that the scheduler places anew.
	stuckAfter = 2 * time.Minute
	// replaceWithin is how soon an eviction must follow the finding that the pod has no connection. A client may connect at any
	// time, so an older finding is not acted on. The owner looks again every few seconds.
	replaceWithin = 100 * time.Millisecond
)

// replaceIfStuck evicts a pod whose node has had no room for its requests for a long time, if that loses nothing. Any other pod
// goes on serving, and the kubelet gives it room as soon as there is some.
func (p *pass) replaceIfStuck(ctx context.Context) error {
	pending := pendingResize(p.pod)
	if pending.Reason == "" {
		return nil
	}
	p.note("it serves, but its node has no room yet for its requests to grow back")
	isStuck := p.dozer.Clock.Since(pending.LastTransitionTime.Time) >= stuckAfter
	isReplicated := strings.HasPrefix(kube.ControllerKey(p.pod), "ReplicaSet/")
	isUnused := func() bool { return p.dozer.Clock.Since(p.entry.replaceableAt) <= replaceWithin }
	if !isStuck || !isReplicated || !isUnused() {
		return nil
	}

	// The cache has no pod's volumes.
	var live corev1.Pod
	if err := p.dozer.Client.Live.Get(ctx, client.ObjectKeyFromObject(p.pod), &live); err != nil {
		return client.IgnoreNotFound(err)
	}
	if len(pods.ScratchVolumes(&live.Spec)) > 0 || pods.LastingVolume(&live.Spec) != "" || !isUnused() {
		return nil
	}
	eviction := &policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &p.pod.UID}}}
	err := p.dozer.Client.SubResource("eviction").Create(ctx, p.pod, eviction)
	// A PodDisruptionBudget answers with TooManyRequests.
	if client.IgnoreNotFound(err) != nil && !apierrors.IsTooManyRequests(err) {
		return fmt.Errorf("evicting pod %s: %w", p.pod.Name, err)
	}
	return nil
}
