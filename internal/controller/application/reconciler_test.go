package application

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/power/doze"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/internal/reconcile/workloads"
)

// fakeIndexer adds the indexes of the real cache to a fake client.
type fakeIndexer struct{ *fake.ClientBuilder }

func (i fakeIndexer) IndexField(_ context.Context, kind client.Object, name string, keys client.IndexerFunc) error {
	i.WithIndex(kind, name, keys)
	return nil
}

func must(t *testing.T, errs ...error) {
	t.Helper()
	if err := errors.Join(errs...); err != nil {
		t.Fatal(err)
	}
}

// fixture reconciles the Application shop/web against a fake API server. No other controller runs.
type fixture struct {
	t          *testing.T
	api        client.Client
	clock      *clocktesting.FakeClock
	reconciler reconcile.Reconciler
	app        *v1alpha1.Application
}

var webKey = client.ObjectKey{Namespace: "shop", Name: "web"}

func webMeta() metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: webKey.Namespace, Name: webKey.Name}
}

func newFixture(t *testing.T, spec v1alpha1.ApplicationSpec, objects ...client.Object) *fixture {
	app := &v1alpha1.Application{ObjectMeta: webMeta(), Spec: spec}
	app.UID = "web-uid"
	indexer := fakeIndexer{fake.NewClientBuilder().WithScheme(kube.Scheme())}
	must(t,
		addIndexes(t.Context(), indexer),
		pods.Index(t.Context(), indexer),
		children.Index(t.Context(), indexer, &corev1.Service{}, &batchv1.CronJob{}, &batchv1.Job{}),
	)
	api := indexer.WithObjects(app).WithObjects(objects...).WithStatusSubresource(app).Build()
	clock := clocktesting.NewFakeClock(time.Date(2026, 1, 5, 9, 0, 0, 0, time.UTC))
	r := &Reconciler{Governor: &power.Governor{
		Driver: &driver.Driver{Client: children.Client{Client: api, Live: api}, Events: &events.FakeRecorder{}, Clock: clock},
		Bypass: &power.Bypass{Cache: api, Namespace: "dormouse"},
		Dozer:  &doze.Dozer{Clock: clock},
	}}
	return &fixture{t: t, api: api, clock: clock, reconciler: driver.New(r.Driver, r.kind()), app: app}
}

// reconcile runs one pass, and reads the stored Application into f.app. It returns the wait until the next pass.
func (f *fixture) reconcile() time.Duration {
	f.t.Helper()
	result, err := f.reconciler.Reconcile(f.t.Context(), reconcile.Request{NamespacedName: webKey})
	must(f.t, err)
	f.app = &v1alpha1.Application{}
	must(f.t, client.IgnoreNotFound(f.api.Get(f.t.Context(), webKey, f.app)))
	return result.RequeueAfter
}

func (f *fixture) setSuspend(suspend bool) {
	f.t.Helper()
	f.app.Spec.Suspend = suspend
	must(f.t, f.api.Update(f.t.Context(), f.app))
	f.reconcile()
}

// exists reads the object shop/web of object's kind.
func (f *fixture) exists(object client.Object) bool {
	f.t.Helper()
	err := f.api.Get(f.t.Context(), webKey, object)
	must(f.t, client.IgnoreNotFound(err))
	return err == nil
}

// scaleExternally scales the Deployment as another tool would. The fake API server does not set generations.
func (f *fixture) scaleExternally(replicas int32) {
	f.t.Helper()
	var deployment appsv1.Deployment
	f.exists(&deployment)
	deployment.Spec.Replicas = &replicas
	deployment.Generation++
	must(f.t, f.api.Update(f.t.Context(), &deployment))
}

func (f *fixture) wantReplicas(want int32) {
	f.t.Helper()
	var deployment appsv1.Deployment
	if !f.exists(&deployment) {
		f.t.Fatalf("there is no Deployment: %s", f.app.Status.Why)
	}
	if got := *deployment.Spec.Replicas; got != want {
		f.t.Fatalf("the Deployment has %d replicas, want %d: %s", got, want, f.app.Status.Why)
	}
}

func (f *fixture) wantReason(want string) {
	f.t.Helper()
	if ready := meta.FindStatusCondition(f.app.Status.Conditions, v1alpha1.ConditionReady); ready == nil || ready.Reason != want {
		f.t.Fatalf("Ready is %v, want the reason %s", ready, want)
	}
}

func podTemplate(volumes ...corev1.Volume) corev1.PodTemplateSpec {
	return corev1.PodTemplateSpec{
		ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{"app": "web"}},
		Spec:       corev1.PodSpec{Containers: []corev1.Container{{Name: "web", Image: "web"}}, Volumes: volumes},
	}
}

// adopt returns a fixture whose Application has adopted a Deployment with three replicas.
func adopt(t *testing.T, volumes ...corev1.Volume) *fixture {
	template := podTemplate(volumes...)
	deployment := &appsv1.Deployment{ObjectMeta: webMeta(), Spec: appsv1.DeploymentSpec{
		Replicas: new(int32(3)),
		Selector: &metav1.LabelSelector{MatchLabels: template.Labels},
		Template: template,
	}}
	f := newFixture(t, v1alpha1.ApplicationSpec{WorkloadRef: &v1alpha1.WorkloadRef{Kind: "Deployment", Name: "web"}}, deployment)
	f.reconcile()
	return f
}

func TestAnAdoptedWorkloadGetsItsReplicasBack(t *testing.T) {
	f := adopt(t)
	f.setSuspend(true)
	f.wantReplicas(0)
	if f.app.Status.State != v1alpha1.StateStopped || !slices.Contains(f.app.Finalizers, workloads.ScaleFinalizer) {
		t.Errorf("it is %s, with the finalizers %v", f.app.Status.State, f.app.Finalizers)
	}

	f.setSuspend(false)
	f.wantReplicas(3)
	if len(f.app.Finalizers) > 0 {
		t.Errorf("it still has the finalizers %v", f.app.Finalizers)
	}
}

func TestDeletingTheApplicationScalesAnAdoptedWorkloadUp(t *testing.T) {
	f := adopt(t)
	f.setSuspend(true)
	must(t, f.api.Delete(t.Context(), f.app))
	f.reconcile()
	f.wantReplicas(3)
	if f.exists(&v1alpha1.Application{}) {
		t.Error("the Application is still there")
	}
}

func TestASuspensionEndsWhenItExpires(t *testing.T) {
	f := adopt(t)
	request := power.Request{Actor: "ada", Length: time.Hour}
	request.Suspend(f.app, f.clock.Now())
	must(t, f.api.Status().Update(t.Context(), f.app))
	wait := f.reconcile()
	f.wantReplicas(0)
	if wait != time.Hour {
		t.Errorf("it requeues after %s, want an hour", wait)
	}

	f.clock.Step(time.Hour)
	f.reconcile()
	f.wantReplicas(3)
}

func TestAWorkloadThatWouldLoseDataKeepsRunning(t *testing.T) {
	f := adopt(t, corev1.Volume{Name: "uploads", VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}}})
	f.setSuspend(true)
	f.wantReplicas(3)
	f.wantReason(v1alpha1.ReasonSleepUnsafe)

	f.app.Spec.DeleteEmptyDirData = true
	f.setSuspend(true)
	f.wantReplicas(0)
}

func TestItStopsScalingOnlyIfResetsComeQuickly(t *testing.T) {
	tests := map[string]struct {
		interval time.Duration
		want     int32
	}{
		"a tool enforces the count": {time.Minute, 3},
		"occasional releases":       {resetWindow + time.Minute, 0},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			f := adopt(t)
			f.setSuspend(true)
			for range workloads.MaxResets {
				f.wantReplicas(0)
				f.clock.Step(test.interval)
				f.scaleExternally(3)
				f.reconcile()
			}
			f.wantReplicas(test.want)
			if test.want > 0 {
				f.wantReason(v1alpha1.ReasonScaleConflict)
			}
		})
	}
}

func TestANewPodWaitsUntilTheOldOneHasLeftTheVolume(t *testing.T) {
	old := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Namespace: "shop",
		Name:      "web-old",
		Labels:    map[string]string{v1alpha1.LabelApplication: "web"},
	}}
	storage := &v1alpha1.Storage{MountPath: "/data", Size: resource.MustParse("1Gi")}
	f := newFixture(t, v1alpha1.ApplicationSpec{Image: "web", Storage: storage}, old)
	f.reconcile()
	f.wantReplicas(0)
	f.wantReason(v1alpha1.ReasonOldPodsEnding)

	must(t, f.api.Delete(t.Context(), old))
	f.reconcile()
	f.wantReplicas(1)
}

func TestPodsNeverMountAnUnownedPVC(t *testing.T) {
	storage := &v1alpha1.Storage{MountPath: "/data", Size: resource.MustParse("1Gi")}
	f := newFixture(t, v1alpha1.ApplicationSpec{Image: "web", Storage: storage}, &corev1.PersistentVolumeClaim{ObjectMeta: webMeta()})
	f.reconcile()
	f.wantReason(v1alpha1.ReasonNameTaken)
	if f.exists(&appsv1.Deployment{}) {
		t.Error("a Deployment was created")
	}
}

func TestAJobRunsOnceAndGetsItsTTLAfterItsResultIsStored(t *testing.T) {
	f := newFixture(t, v1alpha1.ApplicationSpec{Job: &batchv1.JobSpec{Template: podTemplate(), TTLSecondsAfterFinished: new(int32(0))}})
	f.reconcile()
	var job batchv1.Job
	if !f.exists(&job) {
		t.Fatalf("there is no Job: %s", f.app.Status.Why)
	}
	job.Status.Conditions = []batchv1.JobCondition{
		{Type: batchv1.JobComplete, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(f.clock.Now())},
	}
	must(t, f.api.Status().Update(t.Context(), &job))

	for pass, wantTTL := range []bool{false, true} {
		f.reconcile()
		f.exists(&job)
		if hasTTL := job.Spec.TTLSecondsAfterFinished != nil; hasTTL != wantTTL {
			t.Fatalf("after pass %d, the Job has a TTL: %t", pass+1, hasTTL)
		}
	}

	must(t, f.api.Delete(t.Context(), &job))
	f.reconcile()
	f.wantReason(v1alpha1.ReasonJobComplete)
	if f.exists(&job) {
		t.Error("the Job was created again")
	}
}

func TestAwakeReplicas(t *testing.T) {
	beforeSleep := &v1alpha1.ScaledDown{Replicas: 7}
	tests := map[string]struct{ got, want int32 }{
		"the spec wins":                      {awakeReplicas(new(int32(2)), false, 5, beforeSleep), 2},
		"an autoscaler wins over the spec":   {awakeReplicas(new(int32(2)), true, 5, nil), 5},
		"an autoscaled count survives sleep": {awakeReplicas(new(int32(2)), true, 0, beforeSleep), 7},
		"zero wins over an autoscaler":       {awakeReplicas(new(int32(0)), true, 5, nil), 0},
		"the default":                        {awakeReplicas(nil, false, 0, nil), 1},
	}
	for name, test := range tests {
		if test.got != test.want {
			t.Errorf("%s: got %d, want %d", name, test.got, test.want)
		}
	}
}

// The garbage collector orphans an Environment's dependents one at a time, so the claim can lose its reference while
// the Application still has its own.
func TestAClaimIsNotGivenBackToAnEnvironmentThatIsOrphaningIt(t *testing.T) {
	for _, storage := range []*v1alpha1.Storage{{MountPath: "/data", Size: resource.MustParse("1Gi")}, nil} {
		env := &v1alpha1.Environment{}
		env.ObjectMeta = metav1.ObjectMeta{Namespace: "shop", Name: "pr", UID: "pr-uid", Finalizers: []string{metav1.FinalizerOrphanDependents}}
		f := newFixture(t, v1alpha1.ApplicationSpec{Image: "web"}, env)
		f.app.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(env, v1alpha1.GroupVersion.WithKind("Environment"))}
		f.app.Spec.Storage = &v1alpha1.Storage{MountPath: "/data", Size: resource.MustParse("1Gi")}
		f.setSuspend(false)
		var claim corev1.PersistentVolumeClaim
		if !f.exists(&claim) || len(claim.OwnerReferences) != 1 {
			t.Fatalf("the claim's owners are %v, want the Environment", claim.OwnerReferences)
		}

		claim.OwnerReferences = nil
		must(t, f.api.Delete(t.Context(), env), f.api.Update(t.Context(), &claim))
		f.app.Spec.Storage = storage
		f.setSuspend(false)
		if f.exists(&claim); len(claim.OwnerReferences) > 0 {
			t.Errorf("with storage %v, the claim would be collected with %v", storage, claim.OwnerReferences)
		}
	}
}
