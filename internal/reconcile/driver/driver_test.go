package driver

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/tools/events"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

type (
	appKind = Kind[*v1alpha1.Application]
	appPass = Pass[*v1alpha1.Application]
)

// fixture is a driver with one Application in a fake API server.
type fixture struct {
	t      *testing.T
	driver *Driver
	clock  *clocktesting.FakeClock
	events *events.FakeRecorder
	app    *v1alpha1.Application
	// onStatusWrite runs before each write of status, and can fail it.
	onStatusWrite func() error
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{
		t:             t,
		clock:         clocktesting.NewFakeClock(time.Date(2026, 1, 5, 9, 0, 0, 0, time.UTC)),
		events:        events.NewFakeRecorder(10),
		onStatusWrite: func() error { return nil },
		app: &v1alpha1.Application{
			ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "web", Generation: 3, Finalizers: []string{"example.com/test"}},
		},
	}
	update := func(ctx context.Context, api client.Client, name string, object client.Object, _ ...client.SubResourceUpdateOption) error {
		if err := f.onStatusWrite(); err != nil {
			return err
		}
		return api.SubResource(name).Update(ctx, object)
	}
	api := fake.NewClientBuilder().
		WithScheme(kube.Scheme()).
		WithObjects(f.app).
		WithStatusSubresource(f.app).
		WithInterceptorFuncs(interceptor.Funcs{SubResourceUpdate: update}).
		Build()
	f.driver = &Driver{Client: children.Client{Client: api, Live: api}, Events: f.events, Clock: f.clock}
	return f
}

// reconcile runs one pass, and reads the stored object into f.app.
func (f *fixture) reconcile(kind appKind) (time.Duration, error) {
	f.t.Helper()
	key := client.ObjectKeyFromObject(f.app)
	result, err := New(f.driver, kind).Reconcile(f.t.Context(), reconcile.Request{NamespacedName: key})
	if err := f.driver.Client.Get(f.t.Context(), key, f.app); err != nil {
		f.t.Fatal(err)
	}
	return result.RequeueAfter, err
}

func (f *fixture) mustReconcile(kind appKind) time.Duration {
	f.t.Helper()
	wait, err := f.reconcile(kind)
	if err != nil {
		f.t.Fatal(err)
	}
	return wait
}

// ready returns the stored Ready condition as "Status/Reason", or "".
func (f *fixture) ready() string {
	ready := meta.FindStatusCondition(f.app.Status.Conditions, v1alpha1.ConditionReady)
	if ready == nil {
		return ""
	}
	return string(ready.Status) + "/" + ready.Reason
}

func setReady(_ context.Context, pass *appPass) error {
	pass.SetReady(v1alpha1.ReasonAvailable, "")
	return nil
}

func TestAnErrorDecidesReadyAndTheRetry(t *testing.T) {
	type outcome struct {
		Ready                   string
		Stalled, Error, Requeue bool
		Events                  int
	}
	tests := map[string]struct {
		err  error
		want outcome
	}{
		"none":         {nil, outcome{Ready: "True/Available"}},
		"routine wait": {health.Waiting(v1alpha1.ReasonRollingOut, "starting"), outcome{Ready: "False/RollingOut"}},
		"stalled": {
			health.Stalled(v1alpha1.ReasonNameTaken, "taken"),
			outcome{Ready: "False/NameTaken", Stalled: true, Requeue: true, Events: 1},
		},
		"failed read": {
			health.Unobserved("pods", errors.New("timeout")),
			outcome{Ready: "Unknown/ObservationError", Error: true, Events: 1},
		},
		"unexpected": {errors.New("broken"), outcome{Ready: "False/ReconcileError", Error: true, Events: 1}},
		"conflict": {
			apierrors.NewConflict(schema.GroupResource{Resource: "services"}, "web", errors.New("changed")),
			outcome{Requeue: true},
		},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			wait, err := f.reconcile(appKind{Reconcile: func(_ context.Context, pass *appPass) error {
				pass.SetReady(v1alpha1.ReasonAvailable, "")
				return test.err
			}})
			got := outcome{
				Ready:   f.ready(),
				Stalled: meta.IsStatusConditionTrue(f.app.Status.Conditions, v1alpha1.ConditionStalled),
				Error:   err != nil,
				Requeue: wait > 0,
				Events:  len(f.events.Events),
			}
			if diff := cmp.Diff(test.want, got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}

func TestAnUnchangedStatusIsNotWrittenOrAnnouncedAgain(t *testing.T) {
	f := newFixture(t)
	var writes, changes int
	f.onStatusWrite = func() error {
		writes++
		return nil
	}
	kind := appKind{
		Check: func(*v1alpha1.Application) []*health.Problem {
			return health.Found(health.Stalled(v1alpha1.ReasonInvalidSchedule, "not a schedule"))
		},
		Reconcile:     setReady,
		StatusChanged: func(*appPass) { changes++ },
	}
	f.mustReconcile(kind)
	f.mustReconcile(kind)

	if writes != 1 || changes != 1 || len(f.events.Events) != 1 {
		t.Errorf("%d writes, %d calls of StatusChanged and %d events, want one of each", writes, changes, len(f.events.Events))
	}
	if f.ready() != "False/InvalidSchedule" || f.app.Status.ObservedGeneration != 3 {
		t.Errorf("Ready is %s at generation %d", f.ready(), f.app.Status.ObservedGeneration)
	}
}

func TestTheSoonestRequeueWins(t *testing.T) {
	f := newFixture(t)
	deadline := f.clock.Now().Add(10 * time.Minute)
	kind := appKind{Reconcile: func(_ context.Context, pass *appPass) error {
		pass.RequeueAfter(deadline.Sub(pass.Now))
		pass.RequeueAfter(time.Hour)
		return nil
	}}
	// Once the deadline has passed, its wait is negative and is ignored.
	for _, want := range []time.Duration{10 * time.Minute, 3 * time.Minute, time.Hour} {
		if got := f.mustReconcile(kind); got != want {
			t.Errorf("it requeues after %s, want %s", got, want)
		}
		f.clock.Step(7 * time.Minute)
	}
}

func TestTheLockAndAfterStatusWaitForTheWrite(t *testing.T) {
	for name, writeErr := range map[string]error{"stored": nil, "not stored": errors.New("unavailable")} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			var lock sync.Mutex
			ran := false
			f.onStatusWrite = func() error {
				if ran || lock.TryLock() {
					t.Error("the action ran, or the lock was released, before the write")
				}
				return writeErr
			}
			_, err := f.reconcile(appKind{Reconcile: func(_ context.Context, pass *appPass) error {
				pass.LockUntilStatus(&lock)
				pass.LockUntilStatus(&lock)
				pass.AfterStatus(func(context.Context) error {
					ran = true
					return nil
				})
				return nil
			}})
			if !errors.Is(err, writeErr) || ran != (writeErr == nil) {
				t.Errorf("the error is %v, and the action ran: %t", err, ran)
			}
			if !lock.TryLock() {
				t.Error("the lock was not released")
			}
		})
	}
}

func TestWhichStepsRun(t *testing.T) {
	tests := map[string]struct {
		deleting, noFinalize, notSelected bool
		want                              []string
	}{
		"live":                     {want: []string{"check", "reconcile"}},
		"deleting":                 {deleting: true, want: []string{"finalize"}},
		"deleting with no cleanup": {deleting: true, noFinalize: true},
		"another reconciler's":     {notSelected: true},
	}
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t)
			var got []string
			step := func(name string) func(context.Context, *appPass) error {
				return func(context.Context, *appPass) error {
					got = append(got, name)
					return nil
				}
			}
			kind := appKind{
				Selects:   func(*v1alpha1.Application) bool { return !test.notSelected },
				Reconcile: step("reconcile"),
				Check: func(*v1alpha1.Application) []*health.Problem {
					got = append(got, "check")
					return nil
				},
			}
			if !test.noFinalize {
				kind.Finalize = step("finalize")
			}
			if test.deleting {
				if err := f.driver.Client.Delete(t.Context(), f.app); err != nil {
					t.Fatal(err)
				}
			}
			f.mustReconcile(kind)
			if diff := cmp.Diff(test.want, got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
		})
	}
}
