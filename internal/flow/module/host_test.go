package module

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	"k8s.io/client-go/rest"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/engine"
)

func wantUnavailable(t *testing.T, err error, message string) {
	t.Helper()
	code, retryable := component.Classify(err)
	if code != component.CodeUnavailable || !retryable || !strings.Contains(err.Error(), message) {
		t.Errorf("got %v, want a retryable Unavailable error with %q", err, message)
	}
}

func TestUpdateMetadataKeepsAConcurrentWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.applyFlow(oneSink)
		calls := 0
		f.must(f.UpdateMetadata(t.Context(), flowName, "a", func(metadata map[string]string) error {
			calls++
			if calls == 1 {
				// Another replica writes between this one's read and its write.
				node := f.node("a")
				node.Status.Metadata = map[string]string{"theirs": "1"}
				f.must(f.uncached.Status().Update(t.Context(), node))
			}
			metadata["ours"] = "saw " + metadata["theirs"]
			return nil
		}))
		if diff := cmp.Diff(map[string]string{"theirs": "1", "ours": "saw 1"}, f.Metadata(flowName, "a")); diff != "" {
			t.Error(diff)
		}
	})
}

func TestUpdateMetadataWritesNothingAfterAnError(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.applyFlow(oneSink)
		full := errors.New("it is full")
		edit := func(metadata map[string]string) error {
			metadata["key"] = "value"
			return full
		}
		if err := f.UpdateMetadata(t.Context(), flowName, "a", edit); !errors.Is(err, full) || len(f.Metadata(flowName, "a")) > 0 {
			t.Errorf("got %v and the metadata %v", err, f.Metadata(flowName, "a"))
		}
		wantUnavailable(t, f.UpdateMetadata(t.Context(), flowName, "absent", edit), "updating FlowNode orders.absent")
	})
}

func TestNodesActAsTheServiceAccountOfTheirFlow(t *testing.T) {
	f := newFixture(t)
	f.config = &rest.Config{}
	for account, want := range map[string]string{"": "system:serviceaccount:shop:default", "ci": "system:serviceaccount:shop:ci"} {
		config, _, err := f.Cluster(&v1alpha1.Flow{Spec: v1alpha1.FlowSpec{ServiceAccountName: account}})
		f.must(err)
		if config.Impersonate.UserName != want {
			t.Errorf("it acts as %q, want %q", config.Impersonate.UserName, want)
		}
	}
	if f.config.Impersonate.UserName != "" {
		t.Error("the module's own configuration was changed")
	}
}

func TestSendingToAModuleWithNoAddressTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		_, err := newFixture(t).Send(t.Context(), engine.Step{Module: "billing"})
		wantUnavailable(t, err, "kubectl get flowmodule billing")
		if waited := time.Since(start); waited != connectTimeout {
			t.Errorf("it waited for %s, want %s", waited, connectTimeout)
		}
	})
}

func TestTheLeaderListsItsComponentsInTheFlowModule(t *testing.T) {
	f := newFixture(t)
	f.Advertise = "standard.example:7443"
	f.peers.self.Store(new("pod-1"))
	module := &v1alpha1.FlowModule{}
	f.create(f.Name, module)
	f.becomeLeader()
	f.reconcile(&f.peers, f.Name)
	f.must(f.uncached.Get(t.Context(), f.key(f.Name), module))
	status := module.Status
	if status.Address != f.Advertise || status.Leader != "pod-1" || len(status.Components) != 1 || status.Components[0].Name != "sink" {
		t.Errorf("the status is %+v", status)
	}
}
