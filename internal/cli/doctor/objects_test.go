package doctor

import (
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
)

func TestAnObjectIsOverdueOnlyAfterAWhile(t *testing.T) {
	start := metav1.Now()
	unseen := &v1alpha1.Application{ObjectMeta: metav1.ObjectMeta{Namespace: "dev", Name: "web", CreationTimestamp: start}}
	deleted := unseen.DeepCopy()
	deleted.DeletionTimestamp = &start
	deleted.Finalizers = []string{"example.com/hold"}
	deleted.Status.ObservedGeneration = 1
	for _, test := range []struct {
		object *v1alpha1.Application
		after  time.Duration
		want   string
	}{
		{unseen, unseenFor, "no controller has looked at application/web"},
		{deleted, deletingFor, "application/web has waited for example.com/hold"},
	} {
		if found := diagnose("Application", test.object, start.Add(test.after)); found.Verdict != OK {
			t.Errorf("too soon: %+v", found)
		}
		found := diagnose("Application", test.object, start.Add(test.after+time.Second))
		if found.Verdict != Warning ||
			!strings.HasPrefix(found.Message, test.want) ||
			!strings.HasSuffix(found.Remedy, "kubectl describe application/web -n dev") {
			t.Errorf("got %+v, want a warning that %s", found, test.want)
		}
	}
}
