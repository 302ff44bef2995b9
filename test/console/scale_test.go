//go:build linux

package console

import (
	"flag"
	"fmt"
	"os"
	"regexp"
	"slices"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

var scale = flag.Int("scale", 0, "measure the overview with this many Applications")

// It prints times, and asserts only that the page is right. Its API server has no controller, so it writes status and events itself.
func TestScale(t *testing.T) {
	if *scale == 0 {
		t.Skip("this is a measurement; ask for it with -scale 5000")
	}
	own, err := kit.StartPlane(t.Context(), plane.Tools, false)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(own.Stop)
	s := kit.NewSpace(t, own.Access)
	writes := new(errgroup.Group)
	writes.SetLimit(16)
	for i := range *scale {
		writes.Go(func() error { return addSleeper(s, fmt.Sprintf("app-%05d", i), time.Duration(i%3000)*time.Second) })
	}
	s.Must(writes.Wait())

	started := time.Now()
	console := serve(s, nil)
	page := open(s, console.url)
	// until returns how long after start a condition is true of a page that has been drawn.
	until := func(start, condition string) time.Duration {
		millis, err := evaluate[float64](page, `(async () => {
			const start = `+start+`;
			do await new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn))); while (!(`+condition+`));
			return performance.now() - start;
		})()`)
		s.Must(err)
		return time.Duration(millis) * time.Millisecond
	}
	rows := func(count int) string { return fmt.Sprintf(`document.querySelector("[aria-rowcount='%d']")`, count+1) }
	until("0", rows(*scale))
	t.Log("from the command's start to every row:", time.Since(started).Round(time.Millisecond))
	page = open(s, console.url)
	t.Log("a further tab:", until("0", rows(*scale)))

	var searches, scrolls, changes []time.Duration
	for i := range 21 {
		const typing = `((box) => (box.value = %q, box.dispatchEvent(new Event("input")), performance.now()))(document.querySelector("[type=search]"))`
		searches = append(
			searches,
			until(fmt.Sprintf(typing, fmt.Sprintf("app-%05d", i)), rows(1)),
			until(fmt.Sprintf(typing, "app"), rows(*scale)),
		)
	}
	for i := range 21 {
		at := *scale * (20 - i) / 21
		scrolls = append(scrolls, until(fmt.Sprintf("(scrollTo(0, %d * 48), performance.now())", at), find(fmt.Sprintf("app-%05d", at))))
	}
	for i := range 21 {
		s.Must(setStatus(s, "app-00000", fmt.Sprintf(`{"why": "change %d."}`, i)))
		changes = append(
			changes,
			until("performance.now()", fmt.Sprintf(`document.querySelector(".rows").textContent.includes("change %d.")`, i)),
		)
	}
	for name, times := range map[string][]time.Duration{
		"a search":                 searches,
		"a jump of the scroll bar": scrolls,
		"one change after another": changes,
	} {
		slices.Sort(times)
		t.Logf("%s: median %s, slowest %s", name, times[len(times)/2], times[len(times)-1])
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", console.Process.Pid))
	s.Must(err)
	t.Logf("the command's memory: %s", regexp.MustCompile(`RssAnon:\s*(.*)`).FindSubmatch(status)[1])
	page.picture("scale")
}

func setStatus(s *kit.Space, name, status string) error {
	app := &v1alpha1.Application{ObjectMeta: metav1.ObjectMeta{Namespace: s.Name, Name: name}}
	return s.Status().Patch(s.Ctx, app, client.RawPatch(types.MergePatchType, []byte(`{"status": `+status+`}`)))
}

// addSleeper makes an Application that woke, ran and fell asleep again, age ago.
func addSleeper(s *kit.Space, name string, age time.Duration) error {
	var app v1alpha1.Application
	slept := time.Now().Add(-age)
	err := kit.ApplyYAML(s.Ctx, s.Access, s.Name, kit.AppYAML(name, sleepyApp))
	if err == nil {
		err = setStatus(
			s,
			name,
			fmt.Sprintf(
				`{"state": "Asleep", "why": "unused for 1h", "since": %q, "address": "%s:80", "freed": {"cpu": "100m", "memory": "128Mi"}}`,
				slept.UTC().Format(time.RFC3339), name),
		)
	}
	if err == nil {
		err = s.Get(s.Ctx, s.Key(name), &app)
	}
	for state, before := range map[string]time.Duration{"Waking": 602 * time.Second, "Running": 600 * time.Second, "Asleep": 0} {
		if err == nil {
			err = s.Create(s.Ctx, &corev1.Event{
				ObjectMeta: metav1.ObjectMeta{Namespace: s.Name, Name: name + "." + fmt.Sprint(before.Seconds())},
				InvolvedObject: corev1.ObjectReference{
					APIVersion: v1alpha1.GroupVersion.String(),
					Kind:       "Application",
					Namespace:  s.Name,
					Name:       name,
					UID:        app.UID,
				},
				Reason:              state,
				EventTime:           metav1.NewMicroTime(slept.Add(-before)),
				Action:              "Reconcile",
				ReportingController: "test",
				ReportingInstance:   "test",
			})
		}
	}
	return err
}
