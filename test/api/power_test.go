//go:build linux

package api

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// quickSleeper falls asleep although no pod of it ever starts.
const quickSleeper = "image: web, port: 80, sleep: {after: 1s, holdTimeout: 1s}"

func TestSuspendIsKubernetesOwnForBatchWork(t *testing.T) {
	s := shared(t)
	for kind, spec := range map[string]string{"cronjob": cronJob, "job": job} {
		s.App(kind, spec)
		s.AwaitField(kind+"/"+kind, ".spec.suspend", "false")
		s.Contains(s.Text(s.Run("suspend", kind, "--reason", "freeze")), "is Stopped: suspended by system:local-cluster (freeze)")
		s.Must(s.FieldIs(kind+"/"+kind, ".spec.suspend", "true")())
		s.Text(s.Run("resume", kind))
		s.AwaitField(kind+"/"+kind, ".spec.suspend", "false")

		s.App(kind, strings.Replace(spec, "{", "{suspend: true, ", 1))
		s.AwaitField(kind+"/"+kind, ".spec.suspend", "true")
		_, err := s.Run("resume", kind)
		s.Refused(err, "its spec says suspend")
	}
}

func TestOverridesOfSeveralHolders(t *testing.T) {
	s := shared(t)
	s.App("web", "image: web")
	s.Text(s.Run("suspend", "web", "--actor", "backup"))
	s.Text(s.Run("suspend", "app/web", "--actor", "qa", "--reason", "broken"))
	_, err := s.Run("resume", "app", "web", "--actor", "backup")
	s.Refused(err, "stays suspended by qa (broken)")
	s.Contains(s.Text(s.Run("status", "web")), "Stopped", "by qa (broken), until resumed")
	s.Must(s.FieldIs("application/web", ".metadata.generation", "1")())

	s.Text(s.Run("wake", "web", "--actor", "oncall", "--for", "2s", "--wait=false"))
	s.AwaitField("application/web", ".status.lastWake.by", "oncall")
	s.AwaitField("application/web", ".status.woken", "")
	s.AwaitField("deployment/web", ".spec.replicas", "0")
	_, err = s.Run("sleep", "web")
	s.Refused(err, "has no spec.sleep")
}

func TestASuspensionHoldsAgainAfterATimedWake(t *testing.T) {
	s := shared(t)
	s.App("web", "image: web")
	s.Text(s.Run("suspend", "web"))
	s.Text(s.Run("wake", "web", "--for", "3s", "--wait=false"))
	s.AwaitField("deployment/web", ".spec.replicas", "1")
	s.AwaitState("web", v1alpha1.StateStopped)
}

func TestAWindowKeepsItAwake(t *testing.T) {
	s := shared(t)
	s.App("web", quickSleeper)
	s.AwaitState("web", v1alpha1.StateAsleep)
	s.App("web",
		`image: web, port: 80, sleep: {after: 1s, holdTimeout: 1s, awakeDuring: [{start: "00:00", end: "00:00", timeZone: Asia/Tokyo}]}`)
	s.AwaitField("application/web", ".status.lastWake.cause", "Window")
	s.Throughout(4*time.Second, s.FieldIs("deployment/web", ".spec.replicas", "1"))
}

func TestNothingButAWakeEndsASleep(t *testing.T) {
	s := alone(t)
	s.App("web", quickSleeper)
	s.AwaitState("web", v1alpha1.StateAsleep)
	s.App("timed", "image: web")
	s.Text(s.Run("suspend", "timed", "--for", "3s"))

	// A standby takes over, and the override expires with nobody to tell it so.
	standby, err := plane.StartController(s.Ctx)
	s.Must(err)
	controller.Stop()
	controller = standby
	s.AwaitField("deployment/timed", ".spec.replicas", "1")

	s.Text(s.Run("suspend", "web"))
	s.Contains(s.Text(s.Run("resume", "web")), "is Asleep")
	s.Kube("delete", "wakeroute", "application-web")
	s.App("web", "env: [{name: A}], "+quickSleeper)
	s.AwaitField("wakeroute/application-web", ".status.conditions[0].status", "True")
	s.Kube("scale", "deployment/web", "--replicas=1")
	s.AwaitField("deployment/web", ".spec.replicas", "0")
	if app := s.AwaitState("web", v1alpha1.StateAsleep); app.Status.LastWake != nil {
		t.Errorf("it was woken: %+v", app.Status.LastWake)
	}
}

func TestWhatASleepFreesIncludesTheDefaultsOfALimitRange(t *testing.T) {
	s := shared(t)
	s.App("web", quickSleeper)
	s.AwaitState("web", v1alpha1.StateAsleep)
	s.Apply("{apiVersion: v1, kind: LimitRange, metadata: {name: all}, spec: {limits: [{type: Container, default: {memory: 3Gi}}]}}")
	s.AwaitField("application/web", ".status.freed.memory", "3Gi")
}

func TestASettledClusterCostsNoWritesEvenAfterARestart(t *testing.T) {
	s := alone(t)
	for i, spec := range []string{"image: web, port: 80, " + volume, cronJob, job, quickSleeper} {
		s.App(fmt.Sprint("app-", i), spec)
	}
	s.AwaitState("app-3", v1alpha1.StateAsleep)
	// The controller manager writes too, now and then, so one quiet stretch is what counts.
	s.Eventually(func() error {
		writes, err := s.WritesDuring(s.Ctx, func() error {
			replaceController(s)
			time.Sleep(4 * time.Second)
			return nil
		})
		if len(writes) > 0 {
			return fmt.Errorf("want no writes, got %v", writes)
		}
		return err
	})
}

func TestASilentReplicaCountsAsUse(t *testing.T) {
	s := alone(t)
	s.App("web", "image: web, port: 80, sleep: {after: 1h, holdTimeout: 1s}")
	s.AwaitField("wakeroute/application-web", ".status.conditions[0].status", "True")
	s.Must(syscall.Kill(gateways[1].PID(), syscall.SIGSTOP))
	resume := func() { s.Must(syscall.Kill(gateways[1].PID(), syscall.SIGCONT)) }
	defer resume()

	s.App("web", quickSleeper)
	s.Contains(s.AwaitReason("web", v1alpha1.ConditionAwake, v1alpha1.ReasonGatewaySilent), gateways[1].Pod.Name)
	s.Throughout(3*time.Second, s.FieldIs("deployment/web", ".spec.replicas", "1"))
	resume()
	s.AwaitState("web", v1alpha1.StateAsleep)
}

func TestAScaleThatIsDefendedIsLeftAlone(t *testing.T) {
	s := shared(t)
	s.Kube("create", "deployment", "theirs", "--image=web", "--replicas=2")
	const spec = "workloadRef: {kind: Deployment, name: theirs}, port: 80, sleep: {after: 1s, holdTimeout: 1s}"
	s.App("first", spec)
	for range 3 {
		s.AwaitField("deployment/theirs", ".spec.replicas", "0")
		s.Kube("scale", "deployment/theirs", "--replicas=3")
	}
	s.Contains(s.AwaitReason("first", v1alpha1.ConditionStalled, v1alpha1.ReasonScaleConflict), "ignore spec.replicas")
	s.Throughout(4*time.Second, s.FieldIs("deployment/theirs", ".spec.replicas", "3"))

	s.App("second", spec)
	s.Contains(s.AwaitReason("second", v1alpha1.ConditionStalled, v1alpha1.ReasonWorkloadTaken), "Application/first")
	s.Kube("delete", "app", "second")

	// The remedy that the condition names must work.
	s.Text(s.Run("sleep", "first"))
	s.Kube("delete", "app", "first")
	s.Must(s.FieldIs("deployment/theirs", ".spec.replicas", "3")())
}
