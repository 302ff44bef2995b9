package module

import (
	"context"
	"log/slog"
	"time"

	"k8s.io/client-go/tools/leaderelection"
	"k8s.io/client-go/tools/leaderelection/resourcelock"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/names"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const (
	leaseDuration = 10 * time.Second
	renewDeadline = 6 * time.Second
	retryPeriod   = time.Second
)

// runLeaderElection competes for the module's Lease until ctx is cancelled. A replica that loses the Lease does not
// exit: it keeps handling messages, and competes again.
func (r *replica) runLeaderElection(ctx context.Context) error {
	lock, err := kube.LeaderLock(r.config, r.Namespace, names.Module(r.Name), renewDeadline)
	if err != nil {
		return err
	}
	r.peers.self.Store(new(lock.Identity()))
	defer releaseLease(context.WithoutCancel(ctx), lock)
	for ctx.Err() == nil {
		leaderelection.RunOrDie(ctx, leaderelection.LeaderElectionConfig{
			Lock:          lock,
			LeaseDuration: leaseDuration,
			RenewDeadline: renewDeadline,
			RetryPeriod:   retryPeriod,
			Callbacks:     leaderelection.LeaderCallbacks{OnStartedLeading: r.lead, OnStoppedLeading: func() {}},
		})
	}
	return nil
}

// releaseLease gives up the Lease on shutdown. client-go's ReleaseOnCancel is not used because it also tries to release
// after a failed renewal, and leaves the leader's context open while it tries.
func releaseLease(ctx context.Context, lock resourcelock.Interface) {
	if record, _, err := lock.Get(ctx); err == nil && record.HolderIdentity == lock.Identity() {
		record.HolderIdentity = ""
		_ = lock.Update(ctx, *record)
	}
}

// lead starts the leader's work. It requeues every object, because a follower skips status updates and signals.
func (r *replica) lead(term context.Context) {
	slog.Info("leading", "module", r.Name)
	r.term.Store(&term)
	r.engine.Lead(term)
	r.peers.queue.add(r.key(r.Name))
	for _, request := range kube.Requests(term, r.cached, &v1alpha1.FlowList{}) {
		r.flows.queue.add(request.NamespacedName)
	}
	for _, request := range kube.Requests(term, r.cached, &v1alpha1.FlowSignalList{}) {
		r.signals.queue.add(request.NamespacedName)
	}
}

// leading returns a context that is cancelled when this replica stops being the leader, or nil if it is not the leader.
func (r *replica) leading() context.Context {
	if term := r.term.Load(); term != nil && (*term).Err() == nil {
		return *term
	}
	return nil
}
