//go:build linux

package api

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

// slowToEnd gives an Application's next pod a finalizer, which keeps it as a long shutdown would, until end is called.
func slowToEnd(s *kit.Space, name string) (pod string, end func()) {
	s.T.Helper()
	pod = nextPod(s, name).Name
	s.Kube("patch", "pod", pod, "-p", `{"metadata":{"finalizers":["example.com/shutting-down"]}}`)
	return pod, func() { s.Kube("patch", "pod", pod, "--type=merge", "-p", `{"metadata":{"finalizers":null}}`) }
}

func TestNoPodStartsOnAClaimThatAnOldOneHas(t *testing.T) {
	const writer = sleeper + ", " + volume
	for name, disturb := range map[string]func(s *kit.Space, awaitEnding func()){
		"a sleep": func(s *kit.Space, awaitEnding func()) {
			s.Text(s.Run("sleep", "db", "--wait=false"))
			awaitEnding()
			s.Text(s.Run("wake", "db", "--wait=false"))
		},
		"a suspension with sleep off": func(s *kit.Space, awaitEnding func()) {
			s.App("db", "image: web, port: 80, suspend: true, "+volume)
			awaitEnding()
			s.App("db", "image: web, port: 80, "+volume)
		},
		"a deletion": func(s *kit.Space, awaitEnding func()) {
			s.Kube("delete", "app", "db")
			awaitEnding()
			s.App("db", writer)
		},
		"a change to a Job": func(s *kit.Space, _ func()) { s.App("db", job+", "+volume) },
	} {
		t.Run(name, func(t *testing.T) {
			s := shared(t)
			overlaps, err := kit.CountOverlaps(s.Ctx, s.Access, s.Name)
			s.Must(err)
			s.App("db", writer)
			entrance(s, "db", 0)
			old, end := slowToEnd(s, "db")
			disturb(s, func() { s.AwaitText("pod/"+old, ".metadata.deletionTimestamp", "Z") })

			s.AwaitText("application/db", ".status.why", old, "claim db")
			s.AwaitReady("application/db", v1alpha1.ReasonOldPodsEnding)
			end()
			s.Gone(old, &corev1.Pod{})
			nextPod(s, "db")
			if count, err := overlaps(); count != 0 || err != nil {
				t.Errorf("%d pods started beside the old one: %v", count, err)
			}
		})
	}
}

func TestAClientIsHeldWhileTheOldPodEnds(t *testing.T) {
	s := shared(t)
	s.App("db", sleeper+", "+volume)
	to := entrance(s, "db", 0)
	old, end := slowToEnd(s, "db")
	s.Text(s.Run("sleep", "db", "--wait=false"))
	s.AwaitText("pod/"+old, ".metadata.deletionTimestamp", "Z")
	held := newCaller(s).send(to, "hi")
	s.AwaitText("application/db", ".status.why", "connection from", old)
	s.Throughout(time.Second, s.FieldIs("deployment/db", ".spec.replicas", "0"))
	end()
	runEcho(s, "db")
	s.Text(held.answer())
}

func workloadYAML(kind, fields, podFields string) string {
	return fmt.Sprintf(`---
{apiVersion: apps/v1, kind: %s, metadata: {name: theirs}, spec: {%s selector: {matchLabels: {app: theirs}},
  template: {metadata: {labels: {app: theirs}}, spec: {%s containers: [{name: main, image: web, ports: [{containerPort: 80}]}]}}}}`,
		kind, fields, podFields)
}

func TestAStatefulSetThatDeletesItsClaimsIsNeverScaledDown(t *testing.T) {
	s := shared(t)
	s.Apply(workloadYAML("StatefulSet",
		"volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}],",
		""))
	s.Text(s.Run("adopt", "statefulset/theirs", "--after=1h"))
	entrance(s, "theirs", 0)
	s.Kube("patch", "statefulset/theirs", "-p", `{"spec":{"persistentVolumeClaimRetentionPolicy":{"whenScaled":"Delete"}}}`)
	s.Contains(s.AwaitReason("theirs", v1alpha1.ConditionAwake, v1alpha1.ReasonSleepUnsafe), "whenScaled")

	for _, verb := range []string{"sleep", "suspend"} {
		_, err := s.Run(verb, "theirs")
		s.Refused(err, "would lose its claims", "Retain")
	}
	s.AwaitReason("theirs", v1alpha1.ConditionStalled, v1alpha1.ReasonSleepUnsafe)
	s.Must(s.FieldIs("statefulset/theirs", ".spec.replicas", "1")())

	s.Kube("delete", "app", "theirs")
	_, err := s.Run("adopt", "statefulset/theirs")
	s.Refused(err, "would lose its claims")
}

func TestAnEmptyDirKeepsAnAdoptedWorkloadAwakeUntilItsOwnerSays(t *testing.T) {
	s := shared(t)
	s.Apply(workloadYAML("Deployment", "", "volumes: [{name: notes, emptyDir: {}}],"))
	_, err := s.Run("adopt", "deployment/theirs")
	s.Refused(err, "notes", "--delete-emptydir-data")

	const adopted = "workloadRef: {kind: Deployment, name: theirs}, port: 80, sleep: {after: 1s, holdTimeout: 1s}"
	s.App("theirs", adopted)
	s.Contains(s.AwaitReason("theirs", v1alpha1.ConditionAwake, v1alpha1.ReasonSleepUnsafe), "notes", "deleteEmptyDirData")
	s.Throughout(3*time.Second, s.FieldIs("deployment/theirs", ".spec.replicas", "1"))
	s.App("theirs", adopted+", deleteEmptyDirData: true")
	s.AwaitState("theirs", v1alpha1.StateAsleep)
}

func TestAServiceThatCannotBeSeenPreventsIdleSleep(t *testing.T) {
	s := shared(t)
	runPods(s)
	s.Apply(workloadYAML("Deployment", "", ""))
	s.Apply("{apiVersion: v1, kind: Service, metadata: {name: old}, spec: {selector: {app: theirs}, ports: [{port: 80}]}}")
	s.Apply("{apiVersion: v1, kind: Service, metadata: {name: other}, spec: {selector: {app: theirs, role: none}, ports: [{port: 80}]}}")
	const adopted = "workloadRef: {kind: Deployment, name: theirs}, port: 80, sleep: {after: 1s, holdTimeout: 1s"
	s.App("theirs", adopted+"}")
	s.Contains(s.AwaitReason("theirs", v1alpha1.ConditionAwake, v1alpha1.ReasonOtherService), "1 other Service", ": old;", "unusedServices")
	s.Throughout(3*time.Second, s.FieldIs("deployment/theirs", ".spec.replicas", "1"))

	// A command still works.
	s.Text(s.Run("sleep", "theirs"))
	s.Text(s.Run("wake", "theirs", "--for=1s", "--wait=false"))
	s.AwaitReason("theirs", v1alpha1.ConditionAwake, v1alpha1.ReasonOtherService)
	s.App("theirs", adopted+", unusedServices: [old]}")
	s.AwaitState("theirs", v1alpha1.StateAsleep)
}

func TestARetainedClaimHasNoLabelByWhichArgoCDPrunes(t *testing.T) {
	s := shared(t)
	const instance = `.metadata.labels.app\.kubernetes\.io/instance`
	s.App("db", "image: web, "+volume)
	s.AwaitField("persistentvolumeclaim/db", instance, "")
	// So an earlier release has left it.
	s.Kube("label", "pvc/db", "app.kubernetes.io/instance=db")
	s.AwaitField("persistentvolumeclaim/db", instance, "")
}

func TestAnEnvironmentThatIsKeptInGitIsStoppedAndNotWiped(t *testing.T) {
	s := withMaker(shared(t))
	s.Apply(shopYAML("", appMember("db", "", "image: web, "+volume)))
	s.Text(s.Kubectl(
		s.Ctx,
		kit.ObjectYAML("Environment", "pr", ofShop+", ttl: 6s"),
		"-n",
		s.Name,
		"apply",
		"--server-side",
		"--field-manager=kustomize-controller",
		"-f",
		"-",
	))
	s.AwaitField("application/pr-db", ".status.persistentVolumeClaimRef.name", "pr-db")
	s.AwaitField("environment/pr", ".status.state", "Stopped")
	s.AwaitText("environment/pr", `.status.conditions[?(@.type=="Expiring")]`, "KeptInGit", "Flux")
	s.Must(s.FieldIs("persistentvolumeclaim/pr-db", ".metadata.deletionTimestamp", "")())

	s.Text(s.Run("env", "extend", "pr", "--by=1d"))
	s.AwaitField("deployment/pr-db", ".spec.replicas", "1")
}
