package objects

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
)

func TestTableAndTotals(t *testing.T) {
	var targets []v1alpha1.Sleepable
	for _, text := range []string{
		`{metadata: {name: shop}, status: {state: Asleep, why: unused for 15m, since: "2026-01-01T10:00:00Z", address: "shop.dev:80", freed: {cpu: 500m, memory: 1Gi}}}`,
		`{metadata: {name: db}, status: {state: Running, why: "woken by qa (\e[2J\n)", saved: {seconds: 3600, cpuMilliSeconds: 3600000, memoryMiBSeconds: 0}}}`,
	} {
		app := &v1alpha1.Application{}
		if err := yaml.UnmarshalStrict([]byte(text), app); err != nil {
			t.Fatal(err)
		}
		targets = append(targets, app)
	}
	var got strings.Builder
	if err := command.NewSession(nil, &got, nil).PrintListing(nil, rowsOf(targets), false); err != nil {
		t.Fatal(err)
	}
	diff := cmp.Diff(`KIND          NAME   STATE     WHY                   ADDRESS
Application   shop   Asleep    unused for 15m        shop.dev:80
Application   db     Running   woken by qa ( [2J )   -
1 of 2 asleep, freeing 500m CPU and 1Gi of memory. Slept 3h in all, saving 2.0 CPU-hours and 2.0 GiB-hours.`,
		got.String()+describeSavings(targets, time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)))
	if diff != "" {
		t.Error(diff)
	}
}
