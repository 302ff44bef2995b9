package doze

import (
	"strings"
	"testing"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

func parse[T any](t *testing.T, text string) (parsed T) {
	t.Helper()
	if err := yaml.UnmarshalStrict([]byte(text), &parsed); err != nil {
		t.Fatal(err)
	}
	return parsed
}

const webPod = `
metadata: {name: web-0, ownerReferences: [{kind: StatefulSet, name: web, controller: true}]}
spec:
  initContainers: [{name: proxy, restartPolicy: Always, resources: {requests: {cpu: 100m, memory: 128Mi}}}]
  containers:
    - {name: main, resources: {requests: {cpu: 900m, memory: 896Mi}, limits: {memory: 1Gi}}}
    - {name: free}
`

// idle returns the situation of a pod as the cache has it, just after it has settled.
func idle(pod corev1.Pod) situation {
	pods.Slim(&pod)
	return situation{
		pod:    &pod,
		awake:  currentRequests(&pod),
		rules:  &rules{},
		report: control.DozeReport{Settled: true, ResidentBytes: 22 * mebibyte, MilliCPU: 2, LendableBytes: 8 << 30},
	}
}

func TestPlan(t *testing.T) {
	scaler := func(text string) func(*situation) {
		return func(s *situation) {
			s.rules.autoscalers.Items = []autoscalingv2.HorizontalPodAutoscaler{{Spec: parse[autoscalingv2.HorizontalPodAutoscalerSpec](t, text)}}
		}
	}
	limits := func(text string) func(*situation) {
		return func(s *situation) {
			s.rules.limitRanges.Items = []corev1.LimitRange{{Spec: parse[corev1.LimitRangeSpec](t, "limits: ["+text+"]")}}
		}
	}
	const byCPU = ", metrics: [{type: Resource, resource: {name: cpu, target: {averageUtilization: 80}}}]}"
	for name, c := range map[string]struct {
		pod           string
		change        func(*situation)
		milliCPU, mib int64
		note          string
	}{
		"nothing in the way": {milliCPU: 10, mib: 32},
		"not settled":        {change: func(s *situation) { s.report.Settled = false }, milliCPU: 1000, mib: 1024},
		"busy":               {change: func(s *situation) { s.report.MilliCPU = 300 }, milliCPU: 1000, mib: 1024, note: "busy"},
		"no swap":            {change: func(s *situation) { s.report.LendableBytes = 0 }, milliCPU: 10, mib: 1024, note: "no swap"},
		"little swap":        {change: func(s *situation) { s.lentByOthers = 7<<30 + 512<<20 }, milliCPU: 10, mib: 512, note: "add swap"},
		"Guaranteed":         {pod: "status: {qosClass: Guaranteed}", milliCPU: 1000, mib: 1024, note: "Guaranteed"},
		"a variable": {
			pod:      "    - {name: jvm, env: [{name: HEAP, valueFrom: {resourceFieldRef: {resource: requests.memory}}}]}",
			milliCPU: 10, mib: 1024, note: "variable",
		},
		"its autoscaler": {
			change:   scaler("{scaleTargetRef: {kind: StatefulSet, name: web}" + byCPU),
			milliCPU: 1000, mib: 32, note: "HorizontalPodAutoscaler",
		},
		"an operator's autoscaler": {
			change:   scaler("{scaleTargetRef: {kind: Rollout, name: other}" + byCPU),
			milliCPU: 1000, mib: 32, note: "HorizontalPodAutoscaler",
		},
		"another's autoscaler": {change: scaler("{scaleTargetRef: {kind: Deployment, name: web}" + byCPU), milliCPU: 10, mib: 32},
		"a least request":      {change: limits("{type: Container, min: {cpu: 50m}}"), milliCPU: 100, mib: 32},
		"a ratio":              {change: limits("{type: Container, maxLimitRequestRatio: {memory: 4}}"), milliCPU: 10, mib: 260},
		"a bound on the pod":   {change: limits("{type: Pod, min: {memory: 1Mi}}"), milliCPU: 10, mib: 1024, note: "LimitRange"},
	} {
		s := idle(parse[corev1.Pod](t, webPod+c.pod))
		if c.change != nil {
			c.change(&s)
		}
		wanted, notes := s.plan()
		all := strings.Join(notes, "\n")
		if wanted.total("cpu") != c.milliCPU || wanted.total("memory") != c.mib*mebibyte ||
			!strings.Contains(all, c.note) || c.note == "" && all != "" {
			t.Errorf("%s: got %dm and %d MiB, with %q", name, wanted.total("cpu"), wanted.total("memory")/mebibyte, notes)
		}
	}
}

// Whatever a pod goes on to use, its requests cover that, stay within what the node may lend, and come to rest.
func TestRequestsFollowUseWithinBounds(t *testing.T) {
	pod := parse[corev1.Pod](t, webPod)
	rapid.Check(t, func(t *rapid.T) {
		s := idle(*pod.DeepCopy())
		found := record{Requests: s.awake}
		for range 8 {
			s.report.Settled = rapid.Bool().Draw(t, "settled")
			s.report.ResidentBytes = rapid.Int64Range(0, 2<<30).Draw(t, "resident")
			s.report.MilliCPU = rapid.Int64Range(0, 300).Draw(t, "cpu")
			s.lentByOthers = rapid.Int64Range(6<<30, 9<<30).Draw(t, "lent")
			wanted, _ := s.plan()
			for _, name := range shrinkable {
				if total := wanted.total(name); total < min(s.used(name), s.awake.total(name)) || total > s.awake.total(name) {
					t.Fatalf("it requests %d of %s, and uses %d", total, name, s.used(name))
				}
			}
			if lent := s.awake.total("memory") - wanted.total("memory"); lent > 0 && lent+s.lentByOthers > s.report.LendableBytes {
				t.Fatalf("it lends %d", lent)
			}
			s.pod = withRequests(s.pod, wanted)
			if again, _ := s.plan(); !equality.Semantic.DeepEqual(again, wanted) {
				t.Fatalf("it goes from %v to %v with nothing changed", wanted, again)
			}
			if restored := found.awakeRequests(s.pod); !equality.Semantic.DeepEqual(restored, s.awake) {
				t.Fatalf("it would grow back to %v", restored)
			}
		}
	})
}

// The record is as the first version of its format has it.
const shrunkPod = `
metadata:
  annotations:
    v1.dozing.dormouse.dev/awake: '{"requests":{"main":{"cpu":"500m","memory":"1Gi"}},"annotations":["karpenter.sh/do-not-disrupt"]}'
spec:
  containers: [{name: main, resources: {requests: {cpu: 10m, memory: 24Mi}}}]
status:
  containerStatuses: [{name: main, resources: {requests: {cpu: 10m, memory: MEMORY}}}]
`

func TestOnlyWhatTheKubeletHasShrunkIsFreed(t *testing.T) {
	for granted, want := range map[string]string{"24Mi": "490m 1000Mi", "1Gi": "490m 0"} {
		pod := parse[corev1.Pod](t, strings.Replace(shrunkPod, "MEMORY", granted, 1))
		pods.Slim(&pod)
		if freed := freedBy(&pod); freed.Cpu().String()+" "+freed.Memory().String() != want {
			t.Errorf("with %s granted it frees %v, want %s", granted, freed, want)
		}
	}
}

func TestSomebodyElsesResizeStands(t *testing.T) {
	pod := parse[corev1.Pod](t, strings.Replace(shrunkPod, "MEMORY", "24Mi", 1))
	pod.Spec.Containers[0].Resources = parse[corev1.ResourceRequirements](t, "{requests: {cpu: 2, memory: 24Mi}, limits: {memory: 512Mi}}")
	found, err := recordOf(&pod)
	if awake := found.awakeRequests(&pod); err != nil || awake.total("cpu") != 2000 || awake.total("memory") != 512*mebibyte {
		t.Errorf("got %v, %v", awake, err)
	}
}

func FuzzRecord(f *testing.F) {
	f.Add(`{"requests":{"main":{"cpu":"500m","gpu":"1"},"gone":null}}`)
	f.Fuzz(func(t *testing.T, text string) {
		pod := parse[corev1.Pod](t, webPod)
		pod.Annotations = map[string]string{pods.AnnotationAwakeRequests: text}
		found, _ := recordOf(&pod)
		if memory := found.awakeRequests(&pod)["main"]; amountOf(memory, "memory") < 896*mebibyte || amountOf(memory, "memory") > 1<<30 {
			t.Errorf("it would grow back to %v", memory)
		}
		freedBy(&pod)
	})
}
