package deploy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"helm.sh/helm/v4/pkg/kube"
	releasev1 "helm.sh/helm/v4/pkg/release/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/cli-runtime/pkg/resource"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/previews/render"
	"dormouse.dev/dormouse/internal/client/remote"
	"dormouse.dev/dormouse/internal/power"
)

// step is Helm's way to the cluster during one install, upgrade or rollback. It differs from Helm's own client in three ways. It
// deletes nothing that has left the release, it replaces Jobs and Pods that cannot be updated, and its waits say why they fail.
type step struct {
	kube.Interface
	// ctx is here because Helm's interface passes none.
	ctx       context.Context
	end       context.CancelFunc
	cluster   *remote.Cluster
	namespace string
	timeout   time.Duration
	deadline  time.Time
	cache     cache.Cache
	changed   chan struct{}
	core      corev1client.CoreV1Interface
	// oldPods are those that existed before the step.
	oldPods map[types.UID]bool
	// isRollback leaves Jobs and Pods as they are. An earlier version's migration must not run again.
	isRollback bool
	// failure is the cause with which a wait has failed, and the container's last lines. Helm gets only the cause, because it
	// stores that.
	failure error
}

// begin gives Helm a new step.
func (r *Run) begin(ctx context.Context, timeout time.Duration) (*step, error) {
	var pods corev1.PodList
	if err := r.Cluster.List(ctx, &pods, client.InNamespace(r.Namespace)); err != nil {
		return nil, err
	}
	core, err := corev1client.NewForConfig(r.Cluster.Config)
	if err != nil {
		return nil, err
	}
	s := &step{
		core:      core,
		Interface: r.kube,
		cluster:   r.Cluster,
		namespace: r.Namespace,
		timeout:   timeout,
		deadline:  time.Now().Add(timeout),
		changed:   make(chan struct{}, 1),
		oldPods:   map[types.UID]bool{},
	}
	for _, pod := range pods.Items {
		s.oldPods[pod.UID] = true
	}
	s.ctx, s.end = context.WithCancel(ctx)
	r.config.KubeClient = s
	return s, s.startCache()
}

// Build implements kube.Interface. Helm would fetch the cluster's whole OpenAPI schema, but the API server checks the fields itself.
func (s *step) Build(from io.Reader, _ bool) (kube.ResourceList, error) {
	return s.Interface.Build(from, false)
}

// Create implements kube.Interface. Helm calls it for a first install, and for each hook.
func (s *step) Create(resources kube.ResourceList, options ...kube.ClientCreateOption) (*kube.Result, error) {
	if err := s.beforeCreate(resources); err != nil {
		return &kube.Result{}, s.fail(err)
	}
	return s.Interface.Create(resources, options...)
}

func (s *step) beforeCreate(resources kube.ResourceList) error {
	if err := s.interruption(); err != nil {
		return err
	}
	if !slices.ContainsFunc(resources, func(info *resource.Info) bool { return isRun(info) && isHook(info) }) {
		return nil
	}
	if err := s.awaitWake(); err != nil {
		return err
	}
	return s.removeSpentRuns(resources)
}

// Update implements kube.Interface.
func (s *step) Update(original, target kube.ResourceList, options ...kube.ClientUpdateOption) (*kube.Result, error) {
	target = s.managed(target)
	if err := s.beforeUpdate(target); err != nil {
		return &kube.Result{}, s.fail(err)
	}
	// Helm deletes what only original has, and warns of what only target has. It overwrites an original with the live object, so
	// those must be copies.
	original = original.Intersect(target)
	for _, info := range target.Difference(original) {
		copied := *info
		copied.Object = info.Object.DeepCopyObject()
		original = append(original, &copied)
	}
	return s.Interface.Update(original, target, options...)
}

// beforeUpdate deletes last, so that an update which is refused leaves the old Jobs and their logs.
func (s *step) beforeUpdate(target kube.ResourceList) error {
	if err := s.interruption(); err != nil {
		return err
	}
	if err := s.fitToLive(target); err != nil {
		return err
	}
	return s.removeSpentRuns(target)
}

func (s *step) managed(resources kube.ResourceList) kube.ResourceList {
	return resources.Filter(func(info *resource.Info) bool { return !s.isRollback || !isRun(info) })
}

func objectOf(info *resource.Info) *unstructured.Unstructured {
	return info.Object.(*unstructured.Unstructured)
}

func isRun(info *resource.Info) bool {
	kind := info.Mapping.GroupVersionKind.GroupKind().String()
	return kind == "Job.batch" || kind == "Pod"
}

func isHook(info *resource.Info) bool {
	return objectOf(info).GetAnnotations()[releasev1.HookAnnotation] != ""
}

// read returns nil if the object does not exist.
func (s *step) read(ctx context.Context, info *resource.Info) (*unstructured.Unstructured, error) {
	live := &unstructured.Unstructured{}
	live.SetGroupVersionKind(info.Mapping.GroupVersionKind)
	if err := s.cluster.Get(ctx, client.ObjectKey{Namespace: s.namespace, Name: info.Name}, live); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return live, nil
}

// removeSpentRuns deletes the Jobs and Pods that must run again: hooks, those that have changed, and those that have failed.
func (s *step) removeSpentRuns(resources kube.ResourceList) error {
	var spent kube.ResourceList
	for _, info := range resources.Filter(func(info *resource.Info) bool { return isRun(info) && info.Name != "" }) {
		live, err := s.read(s.ctx, info)
		if err != nil {
			return err
		}
		// One with no digest is not the release's, and Helm says so.
		if live == nil || live.GetAnnotations()[render.RunDigest] == "" {
			continue
		}
		hasChanged := live.GetAnnotations()[render.RunDigest] != objectOf(info).GetAnnotations()[render.RunDigest]
		if !isHook(info) && !hasChanged && !hasFailed(live) {
			continue
		}
		// In the foreground, so that the old run has ended before the new one starts.
		err = s.cluster.Delete(s.ctx, live, client.PropagationPolicy(metav1.DeletePropagationForeground))
		if client.IgnoreNotFound(err) != nil {
			return err
		}
		spent = append(spent, info)
	}
	return s.WaitForDelete(spent, 0)
}

// awaitWake keeps a hook from running against a database that has yet to wake. If the earlier version cannot wake, the hook runs
// anyway, since this one may be the mend.
func (s *step) awaitWake() error {
	return s.await(func(ctx context.Context) (string, error) {
		group := &v1alpha1.SleepGroup{}
		err := s.cluster.Get(ctx, client.ObjectKey{Namespace: s.namespace, Name: s.namespace}, group)
		waking := []v1alpha1.State{v1alpha1.StateFallingAsleep, v1alpha1.StateAsleep, v1alpha1.StateWaking}
		if err != nil || !slices.Contains(waking, group.Status.State) {
			return "", client.IgnoreNotFound(err)
		}
		return power.Summary(group), nil
	})
}

// await returns once check has nothing pending, or at the step's deadline.
func (s *step) await(check func(context.Context) (pending string, err error)) error {
	last := "no answer yet"
	err := remote.AwaitChanges(s.ctx, s.cluster.Progress, time.Until(s.deadline), s.changed, func(ctx context.Context) (string, error) {
		pending, err := check(ctx)
		if err == nil {
			last = pending
		}
		// A deploy is too costly to undo because of one request that was lost.
		if remote.IsPassing(err) {
			return err.Error(), nil
		}
		return pending, err
	})
	if errors.Is(err, remote.ErrTimeout) {
		return fmt.Errorf("it has not started after %s, and --timeout waits longer: %s", s.timeout, last)
	}
	return cmp.Or(s.interruption(), err)
}

func (s *step) interruption() error {
	if s.ctx.Err() != nil {
		return errors.New("it was interrupted")
	}
	return nil
}

// fail keeps the step's first failure.
func (s *step) fail(err error) error {
	s.failure = cmp.Or(s.failure, err)
	return err
}
