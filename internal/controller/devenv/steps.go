package devenv

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// steps implements power.Steps for one pass.
type steps struct {
	*Pass
	reconciler    *Reconciler
	provider      Provider
	observed      Observation
	clusterStatus ClusterStatus
}

// Observe has the provider read what exists, and then plans the cluster's node pools.
func (s *steps) Observe(ctx context.Context) (subject power.Subject, err error) {
	s.provider, err = s.reconciler.providerOf(s.Pass)
	if err != nil {
		return subject, err
	}
	if err := s.Client.SetFinalizer(ctx, finalizer, true, s.Stored, s.Devenv); err != nil {
		return subject, err
	}
	s.Status.Provider = s.Spec.Provider
	s.Status.CloudProvider = s.Spec.CloudProvider
	s.reconciler.readCredentials(ctx, s.Pass)
	s.Report.Add(s.reconciler.keepSpareLogin(ctx, s.Pass))
	s.Report.Add(s.reconciler.checkTailnetName(ctx, s.Pass))

	s.observed, err = s.provider.Observe(ctx, s.Pass)
	if err != nil {
		return subject, err
	}
	if err := s.observed.RestoreState.Keep(ctx, s.Client, s.Stored, s.Devenv); err != nil {
		return subject, err
	}
	if err := s.reconciler.planPools(ctx, s.Pass, s.observed); err != nil {
		return subject, err
	}

	if s.observed.Subject != nil {
		subject = *s.observed.Subject
		subject.NeededBy = s.pendingWork()
		subject.StaysAwake = s.whyStayAwake()
		return subject, nil
	}
	if len(power.Unexpired(s.Status.Suspended, s.Now)) > 0 {
		s.Report.Add(health.Stalled(v1alpha1.ReasonProviderUnavailable,
			"the provider %s cannot stop a cluster; run: dormouse resume --all -n %s devenv/%s", s.Spec.Provider, s.Namespace, s.Name))
	}
	return power.Subject{CannotStop: true}, nil
}

// Apply has the provider start or stop the cluster, and then reconciles what is inside it.
func (s *steps) Apply(ctx context.Context, verdict power.Verdict) error {
	s.clusterStatus = s.provider.Ensure(ctx, s.Pass, verdict)
	s.Report.Add(applyKubeconfig(ctx, s.Pass, s.clusterStatus.Kubeconfig))
	if verdict.Depth == power.DepthRunning && s.clusterStatus.Access != nil {
		s.reconciler.reconcileInside(ctx, s.Pass, s.provider, s.clusterStatus.Access, s.observed)
	}
	if verdict.Mode == power.Awake && s.clusterStatus.Access == nil {
		s.Report.Add(health.Waiting(v1alpha1.ReasonBooting, "its control plane is starting"))
	}
	return nil
}

// Describe counts the ready nodes, and schedules the next poll.
func (s *steps) Describe(verdict power.Verdict, problem *health.Problem) power.Outcome {
	status := &s.Status
	status.CtrlReplicas = countReady(status.ControlPlane)
	status.WorkerReplicas = countReady(status.Workers)
	status.GPUReplicas = countReady(status.GPUs)

	outcome := s.clusterStatus.Outcome
	outcome.State = v1alpha1.StateStarting
	// Report Failed only when the API server cannot start. It still comes up despite most other problems.
	outcome.StillStarting = s.observed.Subject != nil && s.observed.Subject.Failure == ""
	if verdict.Mode == power.Awake && s.clusterStatus.Access != nil {
		workers := health.Count(status.WorkerReplicas+status.GPUReplicas, "worker")
		outcome.State = v1alpha1.StateRunning
		outcome.ReadyReason = v1alpha1.ReasonAvailable
		outcome.ReadyMessage = fmt.Sprintf("Kubernetes %s, with %s", status.K8sVersion, workers)
	} else if outcome.StillStarting && problem != nil && problem.Stalled {
		s.RequeueAfter(settledPoll / 4)
	}
	if verdict.Depth == power.DepthRunning {
		s.poll(problem)
	}
	return outcome
}

// poll schedules the next reconcile of a running cluster. While the Devenv waits for something, the interval grows with
// the time that it has not been Ready.
func (s *steps) poll(problem *health.Problem) {
	s.RequeueAfter(settledPoll)
	if problem == nil || problem.Stalled || s.clusterStatus.Access == nil {
		return
	}
	wait := changingPoll
	ready := meta.FindStatusCondition(s.Status.Conditions, v1alpha1.ConditionReady)
	if ready != nil && ready.Status != metav1.ConditionTrue {
		wait = max(wait, s.Now.Sub(ready.LastTransitionTime.Time)/50)
	}
	s.RequeueAfter(wait)
}

func countReady(nodes []v1alpha1.DevenvNode) (count int32) {
	for _, node := range nodes {
		if node.Ready {
			count++
		}
	}
	return count
}
