package pods

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

func TestDiagnose(t *testing.T) {
	now := time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)
	pod := func(revision int, container string) (pod corev1.Pod) {
		err := yaml.UnmarshalStrict(fmt.Appendf(nil, `{
metadata: {name: p, creationTimestamp: "2026-01-01T11:0%d:00Z", ownerReferences: [{kind: ReplicaSet, name: r%[1]d, controller: true}]},
spec: {containers: [{name: c, image: shop, readinessProbe: {tcpSocket: {port: 80}}}]}, status: {containerStatuses: [{name: c, %s}]}}`,
			revision, container), &pod)
		if err != nil {
			t.Fatal(err)
		}
		Slim(&pod)
		return pod
	}
	const noImage, creating = "state: {waiting: {reason: ImagePullBackOff}}", "state: {waiting: {reason: ContainerCreating}}"
	justNow := func(pod corev1.Pod) []corev1.Pod {
		pod.Status.Conditions = []corev1.PodCondition{
			{Type: corev1.PodScheduled, LastTransitionTime: metav1.NewTime(now.Add(-5 * time.Second))},
		}
		return []corev1.Pod{pod}
	}
	for name, c := range map[string]struct {
		pods    []corev1.Pod
		says    string
		stalled bool
		recheck time.Duration
	}{
		"a missing image": {[]corev1.Pod{pod(1, noImage)}, `image "shop" cannot be pulled`, true, 0},
		"a pull that may pass": {
			justNow(pod(1, "state: {waiting: {reason: ErrImagePull, message: pull QPS exceeded}}")),
			"being tried again",
			false,
			40 * time.Second,
		},
		"a tag that does not exist": {
			justNow(pod(1, `state: {waiting: {reason: ErrImagePull, message: "shop:v41: not found"}}`)),
			"cannot be pulled",
			true,
			0,
		},
		"one pod still has hope":    {[]corev1.Pod{pod(1, noImage), pod(1, creating)}, "cannot be pulled", false, 0},
		"an older revision's fault": {[]corev1.Pod{pod(1, noImage), pod(2, creating)}, "", false, 0},
		"a first crash":             {[]corev1.Pod{pod(1, "state: {terminated: {exitCode: 1}}")}, "", false, 0},
		"a crash loop": {
			[]corev1.Pod{
				pod(1,
					"state: {terminated: {exitCode: 137}}, lastState: {terminated: {exitCode: 137, reason: OOMKilled, message: hunter2}}"),
			},
			"keeps ending (exit code 137, OOMKilled)", true, 0,
		},
		"just started": {[]corev1.Pod{pod(1, `state: {running: {startedAt: "2026-01-01T11:59:58Z"}}`)}, "", false, 8 * time.Second},
		"slow to listen": {
			[]corev1.Pod{pod(1, `state: {running: {startedAt: "2026-01-01T11:59:30Z"}}`)},
			"has up to 1m0s to listen on port 80",
			false,
			30 * time.Second,
		},
		"never will listen": {
			[]corev1.Pod{pod(1, `state: {running: {startedAt: "2026-01-01T11:58:00Z"}}`)},
			"nothing listens on port 80",
			true,
			0,
		},
	} {
		got := Diagnose(c.pods, now, time.Minute)
		says := ""
		stalled := false
		if got.Problem != nil {
			says = got.Problem.Message
			stalled = got.Problem.Stalled
		}
		if !strings.Contains(says, c.says) ||
			(says == "") != (c.says == "") ||
			strings.Contains(says, "hunter2") ||
			stalled != c.stalled ||
			got.Recheck != c.recheck {
			t.Errorf("%s: got %q, stalled %v, recheck %s", name, says, stalled, got.Recheck)
		}
	}
}
