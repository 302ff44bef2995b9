package health

import (
	"context"
	"errors"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

type failsWith struct{ err error }

func (f *failsWith) Reconcile(context.Context, *v1alpha1.Application) (reconcile.Result, error) {
	var report Report
	report.Add(f.err)
	return report.Result(0)
}

func TestAConflictThatLastsSlowsDownAndIsReported(t *testing.T) {
	app := &v1alpha1.Application{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: "b"}}
	api := fake.NewClientBuilder().WithScheme(kube.Scheme()).WithObjects(app).WithStatusSubresource(app).Build()
	conflict := apierrors.NewConflict(schema.GroupResource{Resource: "services"}, "b", errors.New("changed"))
	inner := &failsWith{conflict}
	wrapped := RetryConflicts(api, inner)
	pass := func() (wait time.Duration, reported bool) {
		result, err := wrapped.Reconcile(t.Context(), reconcile.Request{NamespacedName: client.ObjectKeyFromObject(app)})
		if err := errors.Join(err, api.Get(t.Context(), client.ObjectKeyFromObject(app), app)); err != nil {
			t.Fatal(err)
		}
		return result.RequeueAfter, meta.IsStatusConditionFalse(app.Status.Conditions, v1alpha1.ConditionReady)
	}

	if wait, reported := pass(); wait != firstConflictRetry || reported {
		t.Errorf("at first it waits %s; reported: %t", wait, reported)
	}
	for range 20 {
		pass()
	}
	if wait, reported := pass(); wait != maxConflictRetry || !reported {
		t.Errorf("in the end it waits %s; reported: %t", wait, reported)
	}
	inner.err = nil
	pass()
	inner.err = conflict
	if wait, _ := pass(); wait != firstConflictRetry {
		t.Errorf("after a success it waits %s", wait)
	}
}
