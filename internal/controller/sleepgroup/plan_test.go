package sleepgroup

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"pgregory.net/rapid"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/workloads"
)

// part is a workload with at most one Service, both of one name.
type part struct {
	name       string
	port       int32
	stateful   bool
	args       string
	readsOther bool
	startAfter string
}

func contentsOf(parts ...part) *Contents {
	contents := &Contents{}
	for _, one := range parts {
		labels := map[string]string{"app": one.name}
		meta := metav1.ObjectMeta{Name: one.name}
		if one.startAfter != "" {
			meta.Annotations = map[string]string{v1alpha1.AnnotationStartAfter: one.startAfter}
		}
		container := corev1.Container{Args: []string{one.args}}
		if one.readsOther {
			container.EnvFrom = []corev1.EnvFromSource{{}}
		}
		template := corev1.PodTemplateSpec{
			ObjectMeta: metav1.ObjectMeta{Labels: labels},
			Spec:       corev1.PodSpec{Containers: []corev1.Container{container}},
		}
		work := workloads.OfDeployment(&appsv1.Deployment{ObjectMeta: meta, Spec: appsv1.DeploymentSpec{Template: template}})
		if one.stateful {
			work = workloads.OfStatefulSet(&appsv1.StatefulSet{ObjectMeta: meta, Spec: appsv1.StatefulSetSpec{Template: template}})
		}
		contents.Workloads = append(contents.Workloads, work)
		if one.port != 0 {
			port := corev1.ServicePort{Port: one.port, TargetPort: intstr.FromInt32(one.port), Protocol: corev1.ProtocolTCP}
			contents.Services = append(contents.Services, corev1.Service{
				ObjectMeta: meta,
				Spec:       corev1.ServiceSpec{Selector: labels, Ports: []corev1.ServicePort{port}},
			})
		}
	}
	return contents
}

func TestWhatEachMemberStartsAfter(t *testing.T) {
	db := part{name: "db", port: 5432, stateful: true, args: "--user=api"}
	cache := part{name: "cache", port: 6379}
	plan := NewPlan(&v1alpha1.SleepGroup{}, contentsOf(
		part{name: "api", port: 80, args: "postgres://me@db.shop.svc:5432/shop"},
		part{name: "web", port: 80, args: "--api=${API:-api}"},
		part{name: "worker"},
		part{name: "admin", port: 80, args: "http://api", readsOther: true},
		part{name: "search", port: 7700, stateful: true},
		part{name: "pooler", port: 5432, args: "db"},
		part{name: "eager", startAfter: "none"},
		part{name: "late", startAfter: "web, deployment/api"},
		db, cache,
	), nil)

	got := map[string]string{}
	for _, member := range plan.Members {
		var names []string
		for _, earlier := range member.StartsAfter {
			names = append(names, earlier.Object.GetName())
		}
		slices.Sort(names)
		got[member.Object.GetName()] = strings.Join(names, " ")
	}
	want := map[string]string{
		"db": "", "cache": "", "web": "", "eager": "",
		"pooler": "db",
		"api":    "db",
		"search": "cache db pooler",
		"worker": "cache db pooler search",
		"admin":  "cache db pooler search",
		"late":   "api web",
	}
	if diff := cmp.Diff(want, got); diff != "" || len(plan.Problems) > 0 {
		t.Error(diff, plan.Problems)
	}
}

func TestEveryOrderCanBeFollowedAndEveryPortKeepsItsNumber(t *testing.T) {
	names := []string{"a", "b", "c", "d", "e"}
	someNames := rapid.Map(rapid.SliceOfN(rapid.SampledFrom(names), 0, 3), func(some []string) string { return strings.Join(some, ",") })
	rapid.Check(t, func(t *rapid.T) {
		var parts []part
		for _, name := range names {
			parts = append(parts, part{
				name:       name,
				port:       rapid.SampledFrom([]int32{0, 80, 5432, 65535}).Draw(t, "port"),
				stateful:   rapid.Bool().Draw(t, "stateful"),
				args:       someNames.Draw(t, "args"),
				startAfter: someNames.Draw(t, "annotation"),
			})
		}
		earlier := NewPlan(&v1alpha1.SleepGroup{}, contentsOf(parts[2:]...), nil).Ports
		plan := NewPlan(&v1alpha1.SleepGroup{}, contentsOf(parts...), earlier)
		if len(plan.Members) != len(names) {
			t.Fatalf("there are %d members", len(plan.Members))
		}
		for i, member := range plan.Members {
			for _, awaited := range member.StartsAfter {
				if !slices.Contains(plan.Members[:i], awaited) {
					t.Fatalf("%s waits for %s, which comes later", member.Key(), awaited.Key())
				}
			}
		}

		services := map[int32]string{}
		for _, port := range plan.Ports {
			services[port.Port] = port.Intercepts.Service
		}
		if len(services) != len(plan.Ports) {
			t.Fatalf("two ports have one number: %v", services)
		}
		for _, port := range earlier {
			if services[port.Port] != port.Intercepts.Service {
				t.Fatalf("%d was for %s: %v", port.Port, port.Intercepts.Service, services)
			}
		}
	})
}

func TestAGroupThatIsTooLargeScalesNothing(t *testing.T) {
	var parts []part
	for i := range v1alpha1.MaxGroupWorkloads + 1 {
		parts = append(parts, part{name: fmt.Sprint("web-", i), port: 80})
	}
	if plan := NewPlan(&v1alpha1.SleepGroup{}, contentsOf(parts[1:]...), nil); len(plan.Members) != v1alpha1.MaxGroupWorkloads {
		t.Errorf("at the limit, it has %d members: %v", len(plan.Members), plan.Problems)
	}
	plan := NewPlan(&v1alpha1.SleepGroup{}, contentsOf(parts...), nil)
	if len(plan.Members) > 0 || len(plan.Problems) != 1 || plan.Problems[0].Reason != v1alpha1.ReasonTooManyWorkloads {
		t.Errorf("it has %d members: %v", len(plan.Members), plan.Problems)
	}
}

func TestAGroupWakesAheadOfARunAndNotAfterIt(t *testing.T) {
	due := time.Date(2026, 1, 5, 1, 0, 0, 0, time.UTC)
	for name, c := range map[string]struct {
		at          time.Duration
		hasRun      bool
		isNeeded    bool
		wantRecheck time.Duration
	}{
		"long before":           {at: -time.Hour, wantRecheck: time.Hour - 20*time.Second},
		"within twice its wake": {at: -15 * time.Second, isNeeded: true, wantRecheck: 15*time.Second + lateRun},
		"while the run is late": {at: time.Second, isNeeded: true, wantRecheck: lateRun - time.Second},
		"once the run is over":  {at: time.Second, hasRun: true, wantRecheck: 24*time.Hour - 21*time.Second},
		"if the run is skipped": {at: time.Minute, wantRecheck: 24*time.Hour - 80*time.Second},
	} {
		cronJob := &batchv1.CronJob{
			ObjectMeta: metav1.ObjectMeta{Name: "report"},
			Spec:       batchv1.CronJobSpec{Schedule: "0 2 * * *", TimeZone: new("Europe/Berlin")},
		}
		if c.hasRun {
			cronJob.Status.LastScheduleTime = &metav1.Time{Time: due}
		}
		group := &v1alpha1.SleepGroup{}
		group.Status.WakeSeconds = 5
		contents := &Contents{Workloads: []*workloads.Workload{workloads.OfCronJob(cronJob)}}
		found := runsOf(group, NewPlan(group, contents, nil), contents, due.Add(c.at))
		if (found.neededBy == "cronjob/report") != c.isNeeded || found.recheck != c.wantRecheck {
			t.Errorf("%s: %+v", name, found)
		}
	}
}
