//go:build linux

package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/fluxcd/cli-utils/pkg/kstatus/status"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

// wantKstatus checks how Flux and other GitOps tools read an Application.
func (s space) wantKstatus(name string, want status.Status) {
	s.T.Helper()
	app := &unstructured.Unstructured{}
	app.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("Application"))
	s.Must(s.Get(s.Ctx, s.Key(name), app))
	got, err := status.Compute(app)
	s.Must(err)
	if got.Status != want {
		s.T.Fatalf("kstatus reads %s as %s, want %s", name, got.Status, want)
	}
}

func TestReadyFollowsTheRollout(t *testing.T) {
	kit.Slow(t, "it waits out real failures of a rollout")
	s := shared(t)
	from := s.client(nil)
	s.start(from, "web", "image: IMAGE, port: 8080, env: [{name: V, value: one}]")
	s.AwaitReason("web", v1alpha1.ConditionProgressing, v1alpha1.ReasonRolloutComplete)
	s.wantKstatus("web", status.CurrentStatus)
	s.Contains(s.Text(s.Run("logs", "web")), "serving")

	// The old pod still answers, which must not pass for the new spec being ready.
	s.App("web", "image: test.invalid/missing, port: 8080")
	s.Contains(s.AwaitReason("web", v1alpha1.ConditionReady, v1alpha1.ReasonImageUnavailable), `"test.invalid/missing"`)
	s.AwaitReason("web", v1alpha1.ConditionStalled, v1alpha1.ReasonImageUnavailable)
	s.wantKstatus("web", status.FailedStatus)
	s.Contains(s.get(from, "web:8080/env?name=V"), "one")

	s.App("web", "image: IMAGE, port: 8080, env: [{name: V, value: two}]")
	s.AwaitReason("web", v1alpha1.ConditionReady, v1alpha1.ReasonAvailable)
	s.AwaitField("deployment/web", ".status.replicas", "1")
	s.AwaitField("application/web", `.status.conditions[?(@.type=="Progressing")].status`, "False")
}

func TestAHopelessStartReleasesTheClient(t *testing.T) {
	s := shared(t)
	from := s.client(nil)
	// The client gives up long before an hour, so only a release can pass.
	for name, c := range map[string]struct{ spec, hold, reason, says string }{
		"image": {"image: test.invalid/Missing", "1h", v1alpha1.ReasonImageUnavailable, "cannot be pulled"},
		"crash": {"image: IMAGE, args: [exit, '3']", "1h", v1alpha1.ReasonCrashLoop, "exit code 3"},
		"secret": {
			"image: IMAGE, env: [{name: A, valueFrom: {secretKeyRef: {name: absent, key: k}}}]",
			"1h",
			v1alpha1.ReasonContainerConfig,
			`"absent" not found`,
		},
		"deaf": {"image: IMAGE, args: [idle]", "3s", v1alpha1.ReasonPortNotListening, "nothing listens on port 8080"},
	} {
		s.App(name, c.spec+", service: {ports: [{name: http, port: 8080}]}, port: 8080, sleep: {holdTimeout: "+c.hold+"}")
		s.Must(from.AwaitAddress(s.Ctx, name+":8080"))
		_, err := from.Get(s.Ctx, name+":8080/")
		s.Refused(err, "503 Service Unavailable")
		s.Contains(s.AwaitReason(name, v1alpha1.ConditionStalled, c.reason), c.says)
	}
	_, err := s.Run("wake", "image")
	s.Refused(err, "did not start", "cannot be pulled")

	s.start(from, "crash", web)
	s.get(from, "crash:8080/")
}

func TestDataOutlivesSleepEditsAndGrowth(t *testing.T) {
	s := shared(t)
	from := s.client(nil)
	s.start(from, "web", web+", storage: {mountPath: /data, size: 1Gi}")
	s.get(from, "web:8080/write?file=/data/note&text=kept")
	s.sleep("web")
	s.wantKstatus("web", status.CurrentStatus)

	s.App("web", web)
	s.AwaitField("application/web", ".status.retainedClaimRef.name", "web")
	s.App("web", web+", storage: {mountPath: /moved, size: 2Gi}")
	s.AwaitField("persistentvolumeclaim/web", ".status.capacity.storage", "2Gi")
	s.AwaitField("deployment/web", ".spec.template.spec.containers[0].volumeMounts[0].mountPath", "/moved")
	s.Contains(s.get(from, "web:8080/read?file=/moved/note"), "kept")
}

func TestAJobRunsOnce(t *testing.T) {
	s := shared(t)
	const storage = "storage: {mountPath: /data, size: 1Gi}, "
	job := storage +
		"job: {ttlSecondsAfterFinished: 0, template: {spec: {containers: [{name: first, image: IMAGE, args: [append, /data/runs]}]}}}"
	edited := strings.Replace(job, "first", "second", 1)
	s.App("work", job)
	first := s.AwaitState("work", v1alpha1.StateCompleted).Status.LastRun
	s.Gone("work", &batchv1.Job{})
	s.StaysIn("work", v1alpha1.StateCompleted, 2*time.Second)

	s.App("work", edited)
	s.Contains(s.AwaitReason("work", v1alpha1.ConditionStalled, v1alpha1.ReasonJobEditIgnored), "jobUpdatePolicy: Rerun")
	s.App("work", "jobUpdatePolicy: Rerun, "+edited)
	s.Await("work", func(app *v1alpha1.Application) bool {
		return app.Status.State == v1alpha1.StateCompleted && app.Status.LastRun.SpecDigest != first.SpecDigest && app.Status.JobRef == nil
	})

	from := s.client(nil)
	s.start(from, "work", storage+web)
	if runs := s.get(from, "work:8080/read?file=/data/runs"); runs != "run\nrun\n" {
		t.Errorf("the volume shows %q, want two runs", runs)
	}
}

func TestFailedRunsAreReported(t *testing.T) {
	s := shared(t)
	const failing = "backoffLimit: 0, template: {spec: {containers: [{name: main, image: IMAGE, args: [exit, '1']}]}}"
	s.App("once", "job: {"+failing+"}")
	s.App("often", `cronJob: {schedule: "@every 2s", concurrencyPolicy: Forbid, jobTemplate: {spec: {`+failing+"}}}")
	s.Contains(s.AwaitReason("once", v1alpha1.ConditionStalled, v1alpha1.ReasonJobFailed), "backoff limit")
	s.Await("often", func(app *v1alpha1.Application) bool { return app.Status.LastRun != nil })
	s.App("often", `cronJob: {schedule: "@yearly", jobTemplate: {spec: {`+failing+"}}}")
	s.Await("often", func(app *v1alpha1.Application) bool { return strings.Contains(app.Status.Why, "the last run failed") })
	s.wantKstatus("often", status.CurrentStatus)
}
