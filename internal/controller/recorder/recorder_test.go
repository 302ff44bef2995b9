package recorder

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	clocktesting "k8s.io/utils/clock/testing"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/savings"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// world is a cluster with a clock, whose leader can be replaced.
type world struct {
	t      *testing.T
	api    client.Client
	clock  *clocktesting.FakeClock
	leader *Recorder
	apps   map[string]*v1alpha1.Application
	// writesLeft counts down to a failure, if it is not negative.
	writesLeft, writes int
}

func at(text string) time.Time {
	parsed, _ := time.Parse("2006-01-02 15:04", text)
	return parsed
}

func newWorld(t *testing.T, start string) *world {
	w := &world{t: t, clock: clocktesting.NewFakeClock(at(start)), apps: map[string]*v1alpha1.Application{}, writesLeft: -1}
	count := func(write func() error) error {
		if w.writesLeft == 0 {
			return errors.New("the leader has crashed")
		}
		w.writesLeft--
		w.writes++
		return write()
	}
	w.api = fake.NewClientBuilder().WithScheme(kube.Scheme()).WithObjects(
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "shop", Labels: map[string]string{"team": "web"}}},
		&v1alpha1.Environment{ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: "pr"}, Spec: v1alpha1.EnvironmentSpec{Owner: "=ada"}},
	).WithInterceptorFuncs(interceptor.Funcs{
		Create: func(ctx context.Context, api client.WithWatch, object client.Object, _ ...client.CreateOption) error {
			return count(func() error { return api.Create(ctx, object) })
		},
		Update: func(ctx context.Context, api client.WithWatch, object client.Object, _ ...client.UpdateOption) error {
			return count(func() error { return api.Update(ctx, object) })
		},
	}).Build()
	w.elect()
	return w
}

// elect replaces the leader, which gets no chance to write.
func (w *world) elect() {
	prices := v1alpha1.Prices{CPUHour: "0.04", MemoryGiBHour: "0.005", Currency: "EUR"}
	w.leader = New(Options{Settings: savings.Settings{Prices: prices, Labels: []string{"team"}}, Cache: w.api, API: w.api, Clock: w.clock})
	w.writesLeft = -1
	for _, app := range w.apps {
		w.leader.observe(w.t.Context(), app)
	}
}

// set changes the state of "NAMESPACE/NAME" now. freed is the CPU and the memory, if any.
func (w *world) set(key string, state v1alpha1.State, freed ...string) *v1alpha1.Application {
	namespace, name, _ := strings.Cut(key, "/")
	app := &v1alpha1.Application{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(key)}}
	if env, _, isMember := strings.Cut(name, "-"); isMember {
		app.Labels = map[string]string{v1alpha1.LabelEnvironment: env}
	}
	app.Status.State = state
	app.Status.Why = "as it was set"
	app.Status.Since = &metav1.Time{Time: w.clock.Now()}
	app.Status.LastWake = &v1alpha1.Wake{Cause: v1alpha1.WakeByConnection, By: "monitor"}
	if len(freed) > 0 {
		app.Status.Freed = corev1.ResourceList{"cpu": resource.MustParse(freed[0]), "memory": resource.MustParse(freed[1])}
	}
	w.apps[key] = app
	w.leader.observe(w.t.Context(), app)
	return app
}

func (w *world) writeAt(when string) {
	w.t.Helper()
	w.clock.SetTime(at(when))
	if err := w.leader.write(w.t.Context()); err != nil {
		w.t.Fatal(err)
	}
}

func (w *world) report(month, since, by string) *savings.Report {
	w.t.Helper()
	query, err := savings.ParseQuery(month, since, by, w.clock.Now())
	if err != nil {
		w.t.Fatal(err)
	}
	report, err := savings.Read(w.t.Context(), w.api, query)
	if err != nil {
		w.t.Fatal(err)
	}
	return report
}

func (w *world) want(month, by, want string) {
	w.t.Helper()
	var lines []string
	for _, line := range w.report(month, "", by).Lines {
		lines = append(lines, fmt.Sprintf("%s %.3f+%.3f %.0fh", line.Name, line.SleepPrice, line.DozePrice, line.AsleepHours))
	}
	if got := strings.Join(lines, ", "); got != want {
		w.t.Errorf("%s by %s is %q, want %q", month, by, got, want)
	}
}

func TestTheFirstObjectMayComeAfterTheFirstWrite(t *testing.T) {
	w := newWorld(t, "2026-01-31 08:00")
	w.writeAt("2026-01-31 08:00")
	w.set("data/db", v1alpha1.StateAsleep, "1", "0")
	w.writeAt("2026-01-31 18:00")
	w.want("2026-01", "namespace", "data 0.400+0.000 10h")
}

// This is the example in the manual.
func TestAWorkedExampleAcrossTheEndOfAMonth(t *testing.T) {
	w := newWorld(t, "2026-01-31 08:00")
	w.set("shop/pr-web", v1alpha1.StateRunning)
	w.writeAt("2026-01-31 18:00")
	w.set("shop/pr-web", v1alpha1.StateDozing, "1500m", "6Gi")
	w.writeAt("2026-01-31 20:00")
	w.set("shop/pr-web", v1alpha1.StateAsleep, "2", "8Gi")
	db := w.set("data/db", v1alpha1.StateAsleep, "1", "0")
	w.writeAt("2026-01-31 23:00")
	w.elect()
	w.writeAt("2026-02-01 06:00")
	w.leader.observeDeletion(db)
	w.writeAt("2026-02-01 09:00")
	w.set("shop/pr-web", v1alpha1.StateRunning)
	w.writeAt("2026-02-02 12:00")

	// Asleep, an hour of web is 2 × 0.04 + 8 × 0.005 = 0.12. Dozing, it is 1.5 × 0.04 + 6 × 0.005 = 0.09.
	w.want("last", "namespace", "shop 0.480+0.180 4h, data 0.160+0.000 4h")
	w.want("2026-02", "label=team", "web 1.080+0.000 9h, (none) 0.240+0.000 6h")
	w.want("2026-01", "kind", "Application 0.640+0.180 8h")
	var sheet strings.Builder
	if err := w.report("last", "", "owner").WriteCSV(&sheet); err != nil || !strings.Contains(sheet.String(), "\n'=ada,2026-01-01,2026-01-31,0.6600,EUR,") {
		t.Errorf("got %v, and:\n%s", err, &sheet)
	}
}

func TestNoCrashCountsASecondTwice(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		w := newWorld(t, "2026-01-30 22:00")
		start := w.clock.Now()
		keys := []string{"a/one", "a/two", "b/three"}
		for _, key := range keys {
			w.set(key, v1alpha1.StateRunning)
		}
		w.writeAt("2026-01-30 22:01")
		// In half of the runs, each leader writes what it has seen before it ends, and the sum must then be exact.
		crashes := seed%2 == 1
		var asleep time.Duration
		for range 60 {
			step := time.Duration(random.IntN(3*3600)) * time.Second
			w.clock.Step(step)
			for _, app := range w.apps {
				if app.Status.State == v1alpha1.StateAsleep {
					asleep += step
				}
			}
			states := []v1alpha1.State{v1alpha1.StateRunning, v1alpha1.StateAsleep}
			w.set(keys[random.IntN(len(keys))], states[random.IntN(2)])
			if random.IntN(3) == 0 {
				if crashes {
					w.writesLeft = random.IntN(3)
				}
				_ = w.leader.write(t.Context())
				w.elect()
			}
		}
		if err := w.leader.write(t.Context()); err != nil {
			t.Fatal(err)
		}
		total := w.report("", "2026-01-01", "kind").Total
		if got, want := total.AsleepHours+total.RunningHours, 3*w.clock.Since(start).Hours(); math.Abs(got-want) > 1e-6 {
			t.Errorf("seed %d: %f hours were counted, of %f", seed, got, want)
		}
		if !crashes && math.Abs(total.AsleepHours-asleep.Hours()) > 1e-6 {
			t.Errorf("seed %d: %f hours asleep were counted, of %f", seed, total.AsleepHours, asleep.Hours())
		}
	}
}

func TestSleepersCostOneWriteAndOldRecordsGo(t *testing.T) {
	w := newWorld(t, "2026-01-01 00:00")
	for i := range 3000 {
		w.set(fmt.Sprint("shop/app", i), v1alpha1.StateAsleep, "1", "0")
	}
	w.writeAt("2026-01-01 01:00")
	first := w.writes
	w.writeAt("2026-01-01 02:00")
	if first != 3 || w.writes != first+1 {
		t.Errorf("there were %d writes and then %d, want two shards and the totals, and then only the totals", first, w.writes-first)
	}
	changes, err := savings.ReadTrack(t.Context(), w.api, "shop/app7", at("2026-01-01 00:00"), w.clock.Now())
	if len(changes) != 1 || err != nil {
		t.Errorf("one object's track is %v, with %v", changes, err)
	}

	// They were all deleted while no leader ran.
	clear(w.apps)
	w.elect()
	w.writeAt("2026-03-01 00:00")
	w.want("2026-01", "namespace", "shop 240.000+0.000 6000h")
	var left v1alpha1.SavingsRecordList
	if _ = w.api.List(t.Context(), &left); len(left.Items) != 1 {
		t.Errorf("%d records are left, want only the totals", len(left.Items))
	}
	w.writeAt("2028-04-01 00:00")
	if _ = w.api.List(t.Context(), &left); len(left.Items) != 0 {
		t.Errorf("%d records are left", len(left.Items))
	}
}

func TestAdvice(t *testing.T) {
	w := newWorld(t, "2026-01-01 00:00")
	w.set("shop/forgotten", v1alpha1.StateAsleep)
	w.set("shop/busy", v1alpha1.StateRunning)
	gone := w.set("shop/gone", v1alpha1.StateRunning)
	w.writeAt("2026-01-19 12:00")
	for range 3 {
		for _, state := range []v1alpha1.State{v1alpha1.StateAsleep, v1alpha1.StateWaking, v1alpha1.StateRunning} {
			w.set("shop/probed", state)
			w.clock.Step(2 * time.Minute)
		}
	}
	w.set("shop/new", v1alpha1.StateRunning)
	w.leader.observeDeletion(gone)
	w.writeAt("2026-01-20 06:00")
	advice, err := savings.ReadAdvice(t.Context(), w.api, w.clock.Now(), nil)
	if err != nil {
		t.Fatal(err)
	}
	var got []string
	for _, list := range [][]savings.Finding{advice.NeverSleeps, advice.WokenSoon, advice.Unused} {
		for _, finding := range list {
			got = append(got, finding.Name+": "+finding.What+"; "+finding.Why)
		}
	}
	want := `busy: awake since 2026-01-01; as it was set
probed: woken within 10 minutes, 3 times this week; mostly: connection from monitor
forgotten: Asleep for 19 days; as it was set`
	if text := strings.Join(got, "\n"); text != want {
		t.Errorf("got:\n%s", text)
	}
}
