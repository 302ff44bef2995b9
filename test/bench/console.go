//go:build linux

package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/savings"
	"dormouse.dev/dormouse/test/internal/kit"
)

const (
	consoleNamespaces, consoleAppsEach = 500, 10
	consoleObjects                     = consoleNamespaces * consoleAppsEach
	consolePeople                      = 50
	consoleChanges                     = 500
	recordedDays                       = 365
)

func consoleNamespace(i int) string { return fmt.Sprintf("team-%03d", i%consoleNamespaces) }

// console measures one replica of the shared console. No controller runs, so the benchmark writes statuses and the record itself.
func console(ctx context.Context, tools *kit.Tools) ([]figure, error) {
	plane, err := kit.StartPlane(ctx, tools, false, kit.ConsoleValues)
	if err != nil {
		return nil, err
	}
	defer plane.Stop()
	if err := errors.Join(createSleepers(ctx, plane), recordAYear(ctx, plane)); err != nil {
		return nil, err
	}
	// Everyone may see everything, which is the most that the console can have to send.
	everyone := []rbacv1.Subject{{Kind: rbacv1.GroupKind, APIGroup: rbacv1.GroupName, Name: "oidc:staff"}}
	role := rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: "dormouse-view"}
	if err := plane.Create(ctx, &rbacv1.ClusterRoleBinding{ObjectMeta: metav1.ObjectMeta{Name: "staff"}, Subjects: everyone, RoleRef: role}); err != nil {
		return nil, err
	}
	shared, err := plane.StartSharedConsole(ctx, 1)
	if err != nil {
		return nil, err
	}
	defer shared.Stop()

	pages := &openPages{plane: plane, console: shared}
	forOne, err := pages.memoryWith(ctx, 1)
	if err != nil {
		return nil, err
	}
	forAll, err := pages.memoryWith(ctx, consolePeople)
	if err != nil {
		return nil, err
	}
	reports, err := timeReports(ctx, plane, pages.last)
	return append([]figure{
		{"memory_ratio", forAll / forOne, atMost(2)},
		{key: "memory_one_person_mib", value: forOne},
		{key: "memory_all_people_mib", value: forAll},
		{key: "memory_per_person_kib", value: (forAll - forOne) * 1024 / (consolePeople - 1)},
	}, reports...), err
}

func setWhy(ctx context.Context, plane *kit.Plane, i int, why string) error {
	app := &v1alpha1.Application{ObjectMeta: metav1.ObjectMeta{Namespace: consoleNamespace(i), Name: fmt.Sprint("app-", i)}}
	status := fmt.Sprintf(`{"status": {"state": "Asleep", "why": %q, "since": "2026-01-01T00:00:00Z", "freed": {"cpu": "100m", "memory": "128Mi"}}}`, why)
	return plane.Status().Patch(ctx, app, client.RawPatch(types.MergePatchType, []byte(status)))
}

func createSleepers(ctx context.Context, plane *kit.Plane) error {
	var writes errgroup.Group
	writes.SetLimit(16)
	for first := range consoleNamespaces {
		writes.Go(func() error {
			err := plane.NewNamespace(ctx, consoleNamespace(first))
			for i := first; i < consoleObjects && err == nil; i += consoleNamespaces {
				err = kit.ApplyYAML(ctx, plane, consoleNamespace(i), kit.AppYAML(fmt.Sprint("app-", i), "image: web, port: 80, sleep: {}"))
				err = errors.Join(err, setWhy(ctx, plane, i, "unused for 15m"))
			}
			return err
		})
	}
	return writes.Wait()
}

// recordAYear gives each namespace three lines a day, for three owners. Each of their objects sleeps at a different time.
func recordAYear(ctx context.Context, plane *kit.Plane) error {
	const owners = 3
	today := time.Now().UTC().Truncate(savings.Day)
	first := today.Add(-recordedDays * savings.Day)
	timeline := savings.Timeline{}
	for i := range consoleNamespaces * owners {
		track := &savings.Track{UID: types.UID(fmt.Sprint(i)), Namespace: consoleNamespace(i), Kind: "Application", Name: fmt.Sprint("app-", i)}
		track.Owner = fmt.Sprintf("oidc:person-%d@example.com", i%211)
		track.Labels = map[string]string{"team": fmt.Sprint("team-", i%40)}
		for day := range int64(recordedDays) {
			morning := first.Unix() + day*86400 + 7*3600
			track.Add(savings.Change{At: morning + (int64(i)*7919+day*104729)%10800, State: v1alpha1.StateRunning})
			track.Add(savings.Change{At: morning + 36000 + (int64(i)*613+day*7331)%10800, State: v1alpha1.StateAsleep, MilliCPU: 100 + int64(i), MemoryMiB: 512})
		}
		timeline[track.UID] = track
	}
	return kit.RestoreSavings(ctx, plane, timeline, first, today)
}

// openPages is the overview, open for some people.
type openPages struct {
	plane   *kit.Plane
	console *kit.SharedConsole
	// received counts the rows that each page has been sent.
	received []*atomic.Int64
	changes  int
	last     *kit.Visitor
}

// memoryWith signs people in until there are that many, and changes some objects. It returns the console's memory once every page
// has all of that.
func (o *openPages) memoryWith(ctx context.Context, people int) (_ float64, err error) {
	for len(o.received) < people {
		o.last, err = o.console.SignIn(ctx, kit.Person(fmt.Sprint("person-", len(o.received)), "staff"))
		if err == nil {
			err = o.open(ctx, o.last)
		}
		if err != nil {
			return 0, err
		}
	}
	if err := o.await(ctx, consoleObjects); err != nil {
		return 0, err
	}
	for _, count := range o.received {
		count.Store(0)
	}
	for i := range consoleChanges {
		o.changes++
		if err := setWhy(ctx, o.plane, i, fmt.Sprint("change ", o.changes)); err != nil {
			return 0, err
		}
	}
	if err := o.await(ctx, consoleChanges); err != nil {
		return 0, err
	}
	for _, count := range o.received {
		count.Store(consoleObjects)
	}
	return kit.Memory(o.console.Replicas[0].PID(), "RssAnon")
}

func (o *openPages) open(ctx context.Context, visitor *kit.Visitor) error {
	live, err := visitor.Stream(ctx, "/api/live")
	if err != nil {
		return err
	}
	count := &atomic.Int64{}
	o.received = append(o.received, count)
	go func() {
		for _, text, err := live.Read(ctx); err == nil; _, text, err = live.Read(ctx) {
			var update struct{ Rows []struct{} }
			_ = json.Unmarshal(text, &update)
			count.Add(int64(len(update.Rows)))
		}
	}()
	return nil
}

func (o *openPages) await(ctx context.Context, rows int64) error {
	return kit.Eventually(ctx, kit.Timeout, func() error {
		for i, count := range o.received {
			if count.Load() < rows {
				return fmt.Errorf("page %d has been sent %d rows of %d", i, count.Load(), rows)
			}
		}
		return nil
	})
}

// timeReports times a report over the year, from the command line and from the console, beside merely fetching its records.
func timeReports(ctx context.Context, plane *kit.Plane, visitor *kit.Visitor) ([]figure, error) {
	since := fmt.Sprint(recordedDays+1, "d")
	checked := func(text string, err error) error {
		var report savings.Report
		if err == nil {
			err = json.Unmarshal([]byte(text), &report)
		}
		hours := report.Total.AsleepHours + report.Total.RunningHours
		if err == nil && (len(report.Lines) != consoleNamespaces || len(report.Days) != recordedDays || hours == 0) {
			err = fmt.Errorf("the report has %d lines and %d days", len(report.Lines), len(report.Days))
		}
		return err
	}
	ways := []func() error{
		func() error { return checked(plane.CLI(ctx, "report", "--since="+since, "-o=json")) },
		func() error { return checked(visitor.Call(ctx, http.MethodGet, "/api/savings?since="+since, "")) },
		func() error {
			return plane.List(ctx, &v1alpha1.SavingsRecordList{}, client.MatchingLabels{savings.LabelPart: savings.PartTotals})
		},
	}
	samples := make([][]float64, len(ways))
	for range *roundCount {
		for i, way := range ways {
			start := time.Now()
			if err := way(); err != nil {
				return nil, err
			}
			samples[i] = append(samples[i], time.Since(start).Seconds())
		}
	}
	return []figure{
		{"report_s", median(samples[0]), atMost(2)},
		{"report_in_console_s", median(samples[1]), atMost(2)},
		{key: "fetch_records_s", value: median(samples[2])},
		{key: "report_ratio", value: median(samples[0]) / median(samples[2])},
	}, nil
}
