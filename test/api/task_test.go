//go:build linux

package api

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/test/internal/kit"
)

const (
	onPixel = "instances: [{name: pixel}], "
	tool    = "integrations: [{name: tool, image: tools}]"
	holds   = ".status.woken[*].actor}|{.status.suspended[*].actor"
)

// runningOn returns the pods of a task that have not ended, by device.
func runningOn(s *kit.Space, task string) map[string]*corev1.Pod {
	var list corev1.PodList
	s.Must(s.List(s.Ctx, &list, client.InNamespace(s.Name), client.MatchingLabels{v1alpha1.LabelTask: task}))
	running := map[string]*corev1.Pod{}
	for i := range list.Items {
		if pod := &list.Items[i]; !pods.Finished(pod) && pod.DeletionTimestamp == nil {
			running[pod.Labels[v1alpha1.LabelTaskDevice]] = pod
		}
	}
	return running
}

func awaitRunning(s *kit.Space, task string, count int) (running map[string]*corev1.Pod) {
	s.T.Helper()
	s.Eventually(func() error {
		running = runningOn(s, task)
		if len(running) != count {
			return fmt.Errorf("%s runs on %d devices, want %d", task, len(running), count)
		}
		return nil
	})
	return running
}

func finish(s *kit.Space, task string, phase corev1.PodPhase) {
	s.T.Helper()
	endPod(s, awaitRunning(s, task, 1)["pixel"], phase, "")
}

func childrenOf(s *kit.Space, kind string) []string {
	return strings.Fields(s.Kube("get", kind, "-o", `jsonpath={.items[*].metadata.labels.dormouse\.dev/task-device}`))
}

func awaitChildren(s *kit.Space, kind string, devices ...string) {
	s.T.Helper()
	s.Eventually(func() error {
		if got := childrenOf(s, kind); !slices.Equal(got, devices) {
			return fmt.Errorf("there are %s for %v, want %v", kind, got, devices)
		}
		return nil
	})
}

func TestAHoldEndsHoweverItsRunDoes(t *testing.T) {
	s := alone(t)
	s.Must(s.AllowAndroid(s.Ctx, s.Name))
	s.Device("pixel", "index: 0, suspend: true")
	s.AwaitReady("redroidinstance/pixel", "Suspended")
	s.Text(s.Run("suspend", "pixel", "--actor=qa"))
	for name, end := range map[string]func(task string){
		"succeeds": func(task string) { finish(s, task, corev1.PodSucceeded) },
		"fails":    func(task string) { finish(s, task, corev1.PodFailed) },
		"deleted":  func(task string) { s.Kube("delete", "rtask", task) },
		"unwatched": func(task string) {
			controller.Stop()
			s.Kube("delete", "rtask", task)
			replaceController(s)
		},
	} {
		s.Task(name, onPixel+"wakeInstance: true, "+tool)
		s.AwaitField("redroidinstance/pixel", holds, "task/"+name+"|qa")
		s.AwaitText("redroidtask/"+name, ".status.why", "Android is booting")
		awaitRunning(s, name, 0)
		boot(s, "pixel", "device")
		awaitRunning(s, name, 1)
		end(name)
		s.AwaitField("redroidinstance/pixel", holds+"}|{.status.state", "|qa|Stopped")
	}
}

func TestTasksWithOppositeNeedsTakeTurns(t *testing.T) {
	s := android(t)
	s.Device("pixel", "index: 0")
	boot(s, "pixel", "device")
	s.Task("first", onPixel+"wakeInstance: true, "+tool)
	awaitRunning(s, "first", 1)
	s.Task("backup", onPixel+"schedule: '@yearly', suspendInstance: true, android: None, "+tool)
	s.AwaitReady("redroidtask/backup", "Scheduled")
	s.Text(s.Run("task", "trigger", "backup"))
	s.AwaitText("redroidtask/backup", ".status.instances[0].waiting", "the turn of the task first")
	s.Task("last", onPixel+tool)
	s.AwaitText("redroidtask/last", ".status.instances[0].waiting", "the turn of the task backup")

	finish(s, "first", corev1.PodSucceeded)
	awaitRunning(s, "backup", 1)
	devicePod(s, "pixel", "reservation")
	s.AwaitField("redroidinstance/pixel", holds, "|task/backup")
	// A person's wake wins over the hold, and still gets no second writer.
	s.Text(s.Run("wake", "pixel", "--actor=qa", "--wait=false"))
	s.AwaitReady("redroidinstance/pixel", "LayerInUse", "the task backup")
	finish(s, "backup", corev1.PodSucceeded)
	boot(s, "pixel", "device")
	finish(s, "last", corev1.PodSucceeded)
	s.AwaitText("redroidtask/backup", ".status.instances[0].lastRun.result} {.status.lastSuccessfulTime", "Succeeded 20")

	s.Task("impatient", onPixel+"suspendInstance: true, waitTimeout: 2s, "+tool)
	s.AwaitReady("redroidtask/impatient", "JobFailed", "did not start within 2s", "woken by qa")
	s.AwaitField("redroidinstance/pixel", holds+"}{.status.runs", "qa|")
}

func TestParallelismAndSelectors(t *testing.T) {
	s := android(t)
	for i, name := range []string{"a", "b", "c", "other"} {
		s.Device(name, fmt.Sprintf("index: %d, suspend: true", i))
	}
	s.Kube("label", "devices", "a", "b", "c", "pool=phones")
	s.Task(
		"each",
		"instanceSelector: {matchLabels: {pool: phones}}, parallelism: 2, suspendInstance: true, android: "+
			"None, ttlSecondsAfterFinished: 0, "+
			tool,
	)
	running := awaitRunning(s, "each", 2)
	s.AwaitText("redroidtask/each", ".status.instances[*].waiting", "its parallelism is 2")
	for name, pod := range running {
		phase := corev1.PodSucceeded
		if name == "b" {
			phase = corev1.PodFailed
		}
		endPod(s, pod, phase, "")
	}
	endPod(s, awaitRunning(s, "each", 1)["c"], corev1.PodSucceeded, "")
	s.AwaitReady("redroidtask/each", "JobFailed", "it failed on b")

	// The time to live removes the Jobs, and nothing runs again until it is asked to.
	awaitChildren(s, "jobs")
	s.Throughout(
		time.Second,
		s.FieldIs("redroidtask/each", ".status.instances[*].lastRun.result}{.status.activeJobs", "Succeeded Failed Succeeded"),
	)
	s.Text(s.Run("task", "trigger", "each"))
	awaitRunning(s, "each", 2)
}

func TestATasksChildrenFollowItsSpec(t *testing.T) {
	s := android(t)
	long := strings.Repeat("x", 62)
	s.Device(long+"a", "index: 0, suspend: true")
	name := strings.Repeat("t", 63)
	both := fmt.Sprintf("instances: [{name: %sa}, {name: %[1]sb}], ", long)
	s.Task(name, both+"schedule: '61 * * * *', "+tool)
	s.AwaitReady("redroidtask/"+name, "InvalidSchedule")
	s.Task(
		name,
		both+
			"schedule: '@yearly', timezone: Asia/Tokyo, integrations: [{name: t, image: t, configs: [{configMapName: settings, key: "+
			"k, mountPath: /k}]}]",
	)
	s.AwaitReady("redroidtask/"+name, "InstanceNotFound", long+"b")
	s.Device(long+"b", "index: 1, suspend: true")
	s.AwaitReady("redroidtask/"+name, "ConfigMapNotFound", "no ConfigMap settings")
	s.Kube("create", "configmap", "settings", "--from-literal=other=1")
	s.AwaitReady("redroidtask/"+name, "ConfigMapNotFound", "has no key k")
	s.Kube("patch", "configmap", "settings", "-p", `{"data":{"k":"1"}}`)
	s.AwaitReady("redroidtask/"+name, "Scheduled")
	if got := s.Kube("get", "cronjobs", "-o", "jsonpath={.items[*].spec.timeZone}"); got != "Asia/Tokyo Asia/Tokyo" {
		t.Errorf("the CronJobs' zones are %q", got)
	}

	one := fmt.Sprintf("instances: [{name: %sa}], ", long)
	s.Task(name, one+"schedule: '@yearly', "+tool)
	awaitChildren(s, "cronjobs", long+"a")
	s.Task(name, one+tool)
	awaitChildren(s, "cronjobs")
	s.AwaitText("redroidtask/"+name, ".status.why", "set wakeInstance")
	// An edit reaches a Job that has yet to start.
	s.Task(name, one+"wakeInstance: true, "+tool)
	s.AwaitField("redroidinstance/"+long+"a", holds, "task/"+name+"|")
	s.Task(name, one+"schedule: '@yearly', "+tool)
	awaitChildren(s, "jobs")
	s.AwaitField("redroidinstance/"+long+"a", holds, "|")
}

func TestARunThatCannotStartIsMendedOrGivesItsDeviceBack(t *testing.T) {
	s := android(t)
	s.Device("pixel", "index: 0, suspend: true")
	const backup = onPixel + "schedule: '@yearly', suspendInstance: true, android: None, "
	mounting := func(claim string) string {
		return "volumes: [{name: v, persistentVolumeClaim: {claimName: " + claim +
			"}}], integrations: [{name: t, image: t, volumeMounts: [{name: v, mountPath: /v}]}]"
	}
	s.Task("backup", backup+mounting("redroid-data-diff-pvc"))
	s.AwaitReady("redroidtask/backup", "InvalidVolume", "under its devices")
	s.Text(s.Run("task", "trigger", "backup"))
	s.Apply(kit.ClaimYAML("backups"))
	s.Task("backup", backup+mounting("backups"))
	if volumes := awaitRunning(s, "backup", 1)["pixel"].Spec.Volumes; volumes[0].PersistentVolumeClaim.ClaimName != "backups" {
		t.Errorf("the run has the volumes %+v", volumes)
	}
	// Its own pod does not keep a run from getting its reservation back.
	s.Must(s.Delete(s.Ctx, devicePod(s, "pixel", "reservation")))
	devicePod(s, "pixel", "reservation")
	finish(s, "backup", corev1.PodSucceeded)

	s.Task("backup", backup+"serviceAccountName: nobody, waitTimeout: 5s, "+tool)
	s.AwaitText("cronjob/"+s.Text(s.Field("redroidtask/backup", ".status.instances[0].cronJobName")), ".spec.jobTemplate", "nobody")
	_, err := s.Run("task", "trigger", "backup", "--wait")
	s.Refused(err, "did not start within 5s", "gets no pod")
	s.AwaitField("redroidinstance/pixel", holds, "|")
}

func TestAHistoryOfNoneStillKeepsTheResult(t *testing.T) {
	s := android(t)
	s.Device("pixel", "index: 0, suspend: true")
	s.Task("tidy", onPixel+"schedule: '@yearly', failedJobsHistoryLimit: 0, suspendInstance: true, android: None, "+tool)
	s.AwaitReady("redroidtask/tidy", "Scheduled")
	job := strings.TrimPrefix(strings.TrimSpace(s.Text(s.Run("task", "trigger", "tidy"))), "job/")
	finish(s, "tidy", corev1.PodFailed)
	s.Gone(job, &batchv1.Job{})
	s.AwaitField("redroidtask/tidy", ".status.instances[0].lastRun.result} {.status.instances[0].lastRun.jobName", "Failed "+job)
}
