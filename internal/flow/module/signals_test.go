package module

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
)

func (f *fixture) createSignal(name, text string) {
	f.t.Helper()
	f.create(name, &v1alpha1.FlowSignal{
		ObjectMeta: metav1.ObjectMeta{UID: "signal-uid", Generation: 1},
		Spec:       v1alpha1.FlowSignalSpec{Flow: flowName, Node: "a", Data: &apiextensionsv1.JSON{Raw: []byte(strconv.Quote(text))}},
	})
}

// reconcileSignal reconciles a signal, lets its run go as far as it can, and returns the signal as it is then.
func (f *fixture) reconcileSignal(name string) *v1alpha1.FlowSignal {
	f.t.Helper()
	f.reconcile(&f.signals, name)
	synctest.Wait()
	signal := &v1alpha1.FlowSignal{}
	f.must(f.uncached.Get(f.t.Context(), f.key(name), signal))
	return signal
}

func TestASignalFiresOncePerGenerationOnTheLeader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.applyFlow(oneSink)
		f.createSignal("go", "hello")
		f.reconcileSignal("go")
		f.wantReceived("")

		f.becomeLeader()
		f.reconcileSignal("go")
		signal := f.reconcileSignal("go")
		f.wantReceived("hello")
		f.wantReady(signal.Status.Conditions, v1alpha1.ReasonSignalDelivered, "")

		firstRun := signal.Status.RunID
		signal.Generation++
		signal.Spec.Nonce = "again"
		f.must(f.uncached.Update(t.Context(), signal))
		signal = f.reconcileSignal("go")
		f.wantReceived("hello hello")
		if !signal.Finished() || signal.Status.ProcessedNonce != "again" || signal.Status.RunID == firstRun {
			t.Errorf("want a second finished run with the new nonce: %+v", signal.Status)
		}
	})
}

func TestASignalWaitsForItsFlowAndReportsAFailedRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.becomeLeader()
		f.createSignal("go", "fail")
		if result := f.reconcile(&f.signals, "go"); result.RequeueAfter != signalRecheck {
			t.Errorf("a signal without a Flow is requeued after %s", result.RequeueAfter)
		}
		f.applyFlow(oneSink)
		f.wantReady(f.reconcileSignal("go").Status.Conditions, v1alpha1.ReasonRunFailed, "the sink is broken")
	})
}

func TestTheNextLeaderFiresAnInterruptedSignalAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		loseLease := f.becomeLeader()
		f.applyFlow(oneSink)
		f.createSignal("go", "block")
		f.reconcileSignal("go")
		first := f.reconcileSignal("go")
		f.wantReceived("block")

		loseLease()
		if f.reconcileSignal("go").Finished() {
			t.Error("an interrupted signal is marked as finished")
		}
		f.becomeLeader()
		second := f.reconcileSignal("go")
		f.wantReceived("block block")
		if second.Status.RunID != first.Status.RunID {
			t.Error("the run ID changed, so the idempotency keys did too")
		}
	})
}

func TestDeletingASignalCancelsItsRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.becomeLeader()
		f.applyFlow(oneSink)
		f.createSignal("go", "block")
		f.must(f.uncached.Delete(t.Context(), f.reconcileSignal("go")))
		f.reconcile(&f.signals, "go")
		synctest.Wait()
		runs := f.recorder.Runs(flowName)
		if len(runs) != 1 || len(runs[0].Failures) != 1 || runs[0].Failures[0].Message != "the run was cancelled: its signal was deleted" {
			t.Errorf("want one cancelled run: %+v", runs)
		}
	})
}

func TestATrackerCapturesPayloadsUntilItExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.becomeLeader()
		f.applyFlow(oneSink)
		f.create("watch", &v1alpha1.FlowTracker{
			ObjectMeta: metav1.ObjectMeta{CreationTimestamp: metav1.Now()},
			Spec:       v1alpha1.FlowTrackerSpec{Flow: flowName},
		})
		f.createSignal("early", "captured")
		f.reconcileSignal("early")
		advance(time.Hour)
		f.createSignal("late", "not captured")
		f.reconcileSignal("late")

		runs := f.recorder.Runs(flowName)
		if len(runs) != 2 || runs[0].Spans[0].Payload.Text() != "captured" || !runs[1].Spans[0].Payload.IsNull() {
			t.Errorf("want a payload in the first run only: %+v", runs)
		}
	})
}
