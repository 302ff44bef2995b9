package savings

import (
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/yaml"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

var recordAs = flag.String("record", "", "write a day's records to testdata/stored/`NAME`.yaml")

var newYear = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func TestStoredRecordsOpen(t *testing.T) {
	if *recordAs != "" {
		track := Track{UID: "uid", Namespace: "shop", Kind: "Application", Name: "web", Owner: "ada", Labels: map[string]string{"team": "qa"}}
		track.Add(Change{At: newYear.Add(14 * time.Hour).Unix(), State: v1alpha1.StateAsleep, MilliCPU: 1000, MemoryMiB: 1024})
		records, _ := RecordsOf([]Track{track}, newYear, newYear.Add(Day), 0, Settings{Prices: DefaultPrices, Labels: []string{"team"}})
		text, _ := yaml.Marshal(map[string]any{"items": records})
		if err := os.WriteFile(filepath.Join("testdata/stored", *recordAs+".yaml"), text, 0o644); err != nil {
			t.Fatal(err)
		}
	}
	paths, _ := filepath.Glob("testdata/stored/*.yaml")
	if len(paths) == 0 {
		t.Fatal("there are none")
	}
	for _, path := range paths {
		var list v1alpha1.SavingsRecordList
		text, _ := os.ReadFile(path)
		if err := yaml.UnmarshalStrict(text, &list); err != nil {
			t.Fatal(err)
		}
		api := fake.NewClientBuilder().WithScheme(kube.Scheme()).WithLists(&list).Build()
		report, err := Read(t.Context(), api, Query{From: newYear, To: newYear.Add(Day), By: "label=team"})
		if err != nil || report.Lines[0].Name != "qa" || int(report.Total.Price*1e4) != 3584 {
			t.Errorf("%s gives %+v, and %v", path, report, err)
		}
		changes, err := ReadTrack(t.Context(), api, "uid", newYear, newYear.Add(Day))
		if err != nil || len(changes) != 1 {
			t.Errorf("%s has the changes %v, and %v", path, changes, err)
		}
		_, err = Read(t.Context(), api, Query{From: newYear, To: newYear.Add(Day), By: "label=tribe"})
		if err == nil || !strings.Contains(err.Error(), "savings.labels") {
			t.Errorf("a label that was not recorded gives %v", err)
		}
	}
}

func TestQueries(t *testing.T) {
	now := time.Date(2026, 3, 31, 23, 0, 0, 0, time.FixedZone("west", -2*3600))
	for words, want := range map[[3]string]string{
		{"", "", "kind"}:               "2026-04-01 2026-04-02",
		{"last", "", "owner"}:          "2026-03-01 2026-04-01",
		{"2024-02", "", "label=a.b/c"}: "2024-02-01 2024-03-01",
		{"", "7d", "kind"}:             "2026-03-26 2026-04-02",
		{"", "2025-12-24", "kind"}:     "2025-12-24 2026-04-02",
		{"March", "", "kind"}:          "such as 2026-04",
		{"2026-05", "", "kind"}:        "has not begun",
		{"", "36h", "kind"}:            "whole days",
		{"", "0001-01-01", "kind"}:     "kept for 800 days",
		{"last", "7d", "kind"}:         "not both",
		{"", "", "team"}:               "label=KEY",
		{"", "", "label="}:             "label=KEY",
	} {
		query, err := ParseQuery(words[0], words[1], words[2], now)
		got := DayName(query.From) + " " + DayName(query.To)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%q gives %q, want %q", words, got, want)
		}
	}
}

func TestAPriceMustBeANumber(t *testing.T) {
	for price, valid := range map[string]bool{"0.03": true, "2": true, "5e-05": true, "": false, "0,03": false, "$1": false, "NaN": false, "-1": false} {
		if err := CheckPrices(v1alpha1.Prices{CPUHour: price, MemoryGiBHour: "0", Currency: "EUR"}); (err == nil) != valid {
			t.Errorf("%q gives %v", price, err)
		}
	}
}

func FuzzReadTotals(f *testing.F) {
	var sample strings.Builder
	_ = writeTotals(&sample, []Track{{Namespace: "a", Changes: []Change{{State: v1alpha1.StateAsleep}}}}, newYear, newYear.Add(Day))
	f.Add(sample.String())
	f.Fuzz(func(t *testing.T, text string) {
		lines := 0
		_ = readTotals(strings.NewReader(text), func(group, *amounts) { lines++ })
		if lines > strings.Count(text, "\n") {
			t.Errorf("it read %d lines", lines)
		}
	})
}
