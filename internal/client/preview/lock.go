package preview

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/client/remote"
)

const (
	// heartbeat is how often the holder renews the Lease. After lockTimeout with no renewal, it is taken to have been killed.
	heartbeat   = time.Second
	lockTimeout = 15 * time.Second
	// staleAfter is the age at which a renewal counts as old by any clock.
	staleAfter = 5 * time.Minute
)

// ErrLockLost is the cause with which Lock's context ends if the lock may have passed to another run.
var ErrLockLost = errors.New("this run has lost its lock on the preview, which was removed, taken over or out of reach; run it again")

// Lock makes sure that only one run at a time changes a preview, with a Lease in its namespace. It fails if another run is at
// work. The context that it returns ends only if the lock is lost, so that a run which is interrupted can still undo its work.
func Lock(ctx context.Context, api client.Client, namespace string, progress io.Writer) (held context.Context, unlock func(), _ error) {
	lease, err := acquire(ctx, api, namespace, progress)
	if err != nil {
		return nil, nil, err
	}
	held, lose := context.WithCancelCause(context.WithoutCancel(ctx))
	released := make(chan struct{})
	stop := make(chan struct{})
	go func() {
		defer close(released)
		defer lose(ErrLockLost)
		hold(held, api, lease, stop)
	}()
	return held, func() {
		close(stop)
		<-released
	}, nil
}

func acquire(ctx context.Context, api client.Client, namespace string, progress io.Writer) (*coordinationv1.Lease, error) {
	lease := &coordinationv1.Lease{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: v1alpha1.PreviewLease},
		Spec:       coordinationv1.LeaseSpec{HolderIdentity: new(rand.Text()), LeaseDurationSeconds: new(int32(lockTimeout.Seconds()))},
	}
	started := time.Now()
	firstSeen := ""
	return lease, remote.Await(ctx, progress, 2*lockTimeout, func(ctx context.Context) (string, error) {
		lease.Spec.AcquireTime = new(metav1.NowMicro())
		lease.Spec.RenewTime = lease.Spec.AcquireTime
		err := api.Create(ctx, lease)
		// The API server may not yet know of a RoleBinding that has just been created.
		if apierrors.IsForbidden(err) && time.Since(started) < 3*time.Second {
			return "waiting for your rights in namespace " + namespace, nil
		}
		if !apierrors.IsAlreadyExists(err) {
			return "", err
		}

		const pending = "another run has locked it; waiting to see whether that one is still at work"
		var other coordinationv1.Lease
		if err := api.Get(ctx, client.ObjectKeyFromObject(lease), &other); err != nil {
			return pending, client.IgnoreNotFound(err)
		}
		renewed := ptr.Deref(other.Spec.RenewTime, metav1.MicroTime{})
		switch {
		case firstSeen != "" && firstSeen != other.ResourceVersion:
			return "", fmt.Errorf("another run of dormouse preview up is at work in namespace %s; run this again when that has ended",
				namespace)
		case time.Since(started) > lockTimeout || time.Since(renewed.Time) > staleAfter:
			err = api.Delete(ctx, &other, client.Preconditions{ResourceVersion: &other.ResourceVersion})
		default:
			err = nil
		}
		firstSeen = other.ResourceVersion
		if apierrors.IsConflict(err) {
			return pending, nil
		}
		return pending, client.IgnoreNotFound(err)
	})
}

// hold renews the Lease until stop is closed, and then deletes it. It returns early if the Lease is lost.
func hold(ctx context.Context, api client.Client, lease *coordinationv1.Lease, stop <-chan struct{}) {
	// It gives up a little before another run would take over.
	const patience = lockTimeout - 2*heartbeat
	for renewed := time.Now(); time.Since(renewed) < patience; {
		select {
		case <-stop:
			ctx, cancel := context.WithTimeout(ctx, patience)
			defer cancel()
			// If this fails, the next run waits for lockTimeout.
			_ = api.Delete(ctx, lease, client.Preconditions{UID: &lease.UID})
			return
		case <-time.After(heartbeat):
		}
		attempt := time.Now()
		// The UID alone decides, because an earlier renewal may have been stored although its answer was lost.
		patch := fmt.Appendf(nil, `{"metadata": {"uid": %q}, "spec": {"renewTime": %q}}`,
			lease.UID, attempt.UTC().Format(metav1.RFC3339Micro))
		limited, cancel := context.WithDeadline(ctx, renewed.Add(patience))
		err := api.Patch(limited, lease, client.RawPatch(types.MergePatchType, patch))
		cancel()
		switch {
		case err == nil:
			renewed = attempt
		case apierrors.IsNotFound(err), apierrors.IsConflict(err), apierrors.IsInvalid(err):
			return
		}
	}
}
