package savings

import (
	"cmp"
	"context"
	"encoding/csv"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// Meaning says what a report's figure is, and goes wherever one is shown.
const Meaning = "This is the price of the requests that were released. It is money saved only when nodes go away as a result."

// These are the names of the lines for what has no owner or no value of the label, and for days on which the label was not recorded.
const (
	nameOfNone        = "(none)"
	nameOfNotRecorded = "(not recorded)"
)

// Report is what was released over some days.
type Report struct {
	// From and To are the first day and the last.
	From string `json:"from"`
	To   string `json:"to"`
	By   string `json:"by"`
	// Until is how far the last of Days has been counted.
	Until    time.Time `json:"until,omitzero"`
	Currency string    `json:"currency"`
	Meaning  string    `json:"meaning"`
	// Labels are the keys by which it could be grouped.
	Labels []string `json:"labels"`
	// Lines has the highest price first. Days has a line for each day that was recorded.
	Lines []Line `json:"lines"`
	Days  []Line `json:"days"`
	Total Line   `json:"total"`
}

// Line is the sum for one group, one day, or everything. Its hours are those of all its objects together.
type Line struct {
	Name         string  `json:"name"`
	RunningHours float64 `json:"runningHours"`
	DozingHours  float64 `json:"dozingHours"`
	AsleepHours  float64 `json:"asleepHours"`
	StoppedHours float64 `json:"stoppedHours"`
	OtherHours   float64 `json:"otherHours"`
	// CPUHours and GiBHours are the requests that were released.
	CPUHours float64 `json:"cpuHours"`
	GiBHours float64 `json:"gibHours"`
	// Price is that of those requests, of which sleeping and dozing each released a part.
	Price      float64 `json:"price"`
	SleepPrice float64 `json:"sleepPrice"`
	DozePrice  float64 `json:"dozePrice"`
}

func (l *Line) add(sums *amounts, cpuHour, gibHour float64) {
	hours := func(column int) float64 { return float64(sums[column]) / time.Hour.Seconds() }
	price := func(cpu, memory int) float64 { return hours(cpu)/1000*cpuHour + hours(memory)/1024*gibHour }
	l.RunningHours += hours(runningSeconds)
	l.DozingHours += hours(dozingSeconds)
	l.AsleepHours += hours(asleepSeconds)
	l.StoppedHours += hours(stoppedSeconds)
	l.OtherHours += hours(otherSeconds)
	l.CPUHours += (hours(sleepCPU) + hours(dozeCPU)) / 1000
	l.GiBHours += (hours(sleepMemory) + hours(dozeMemory)) / 1024
	l.SleepPrice += price(sleepCPU, sleepMemory)
	l.DozePrice += price(dozeCPU, dozeMemory)
	l.Price = l.SleepPrice + l.DozePrice
}

// Read makes a report from the record.
func Read(ctx context.Context, api client.Reader, query Query) (*Report, error) {
	report := &Report{
		From:    DayName(query.From),
		To:      DayName(query.To.Add(-Day)),
		By:      query.By,
		Meaning: Meaning,
		Labels:  []string{},
		Lines:   []Line{},
		Days:    []Line{},
		Total:   Line{Name: "Total"},
	}
	lines := map[string]*Line{}
	addDay := func(record *v1alpha1.SavingsRecord) error { return report.addDay(record, &query, lines) }
	if err := each(ctx, api, PartTotals, query.From, query.To, addDay); err != nil {
		return nil, err
	}
	if key, isLabel := strings.CutPrefix(query.By, "label="); isLabel && len(report.Days) > 0 && !slices.Contains(report.Labels, key) {
		return nil, fmt.Errorf("the label %s was not recorded in this period, which has [%s]; an administrator can add it to the chart's savings.labels",
			key, strings.Join(report.Labels, ", "))
	}
	for _, line := range lines {
		report.Lines = append(report.Lines, *line)
	}
	slices.SortFunc(report.Lines, func(a, b Line) int { return cmp.Or(cmp.Compare(b.Price, a.Price), cmp.Compare(a.Name, b.Name)) })
	return report, nil
}

func (r *Report) addDay(record *v1alpha1.SavingsRecord, query *Query, lines map[string]*Line) error {
	totals := cmp.Or(record.Spec.Totals, &v1alpha1.SavingsTotals{})
	prices := v1alpha1.Prices{
		CPUHour:       cmp.Or(query.Prices.CPUHour, totals.Prices.CPUHour),
		MemoryGiBHour: cmp.Or(query.Prices.MemoryGiBHour, totals.Prices.MemoryGiBHour),
		Currency:      cmp.Or(query.Prices.Currency, totals.Prices.Currency),
	}
	cpuHour, gibHour, err := parsePrices(prices)
	if err != nil {
		return err
	}
	if r.Currency != "" && r.Currency != prices.Currency {
		return fmt.Errorf("the currency changed from %s to %s on %s; report on each side of that, or give dormouse report your own prices",
			r.Currency, prices.Currency, record.Spec.Day)
	}
	r.Currency = prices.Currency
	r.Until = totals.Until.UTC()
	for _, key := range totals.Labels {
		if !slices.Contains(r.Labels, key) {
			r.Labels = append(r.Labels, key)
		}
	}

	day := Line{Name: record.Spec.Day}
	addLine := func(of group, sums *amounts) {
		if query.Sees != nil && !query.Sees(of.namespace) {
			return
		}
		name := cmp.Or(of.nameBy(query.By, totals.Labels), nameOfNone)
		line := lines[name]
		if line == nil {
			line = &Line{Name: name}
			lines[name] = line
		}
		line.add(sums, cpuHour, gibHour)
		day.add(sums, cpuHour, gibHour)
		r.Total.add(sums, cpuHour, gibHour)
	}
	err = open(record, func(text io.Reader) error { return readTotals(text, addLine) })
	r.Days = append(r.Days, day)
	return err
}

// nameBy returns the group's line in a report. recorded lists the labels of its day.
func (g group) nameBy(by string, recorded []string) string {
	switch by {
	case "namespace":
		return g.namespace
	case "kind":
		return g.kind
	case "owner":
		return g.owner
	}
	wanted := strings.TrimPrefix(by, "label=")
	if !slices.Contains(recorded, wanted) {
		return nameOfNotRecorded
	}
	// A label has no comma and no equals sign.
	for pair := range strings.SplitSeq(g.labels, ",") {
		if key, value, _ := strings.Cut(pair, "="); key == wanted {
			return value
		}
	}
	return ""
}

// WriteCSV writes the lines for a spreadsheet. It has no line for the total, so that the sum of a column is right.
func (r *Report) WriteCSV(to io.Writer) error {
	rows := [][]string{{
		strings.TrimPrefix(r.By, "label="), "from", "to", "price of requests released", "currency", "by sleeping", "by dozing",
		"CPU-hours released", "GiB-hours released", "hours running", "hours dozing", "hours asleep", "hours stopped", "other hours",
	}}
	number := func(value float64) string { return strconv.FormatFloat(value, 'f', 4, 64) }
	for _, line := range r.Lines {
		name := line.Name
		// An owner's name is anyone's text, and a spreadsheet would run one that looks like a formula.
		if strings.IndexAny(strings.TrimLeft(name, " \n"), "=+-@\t\r") == 0 {
			name = "'" + name
		}
		rows = append(rows, []string{
			name, r.From, r.To, number(line.Price), r.Currency, number(line.SleepPrice), number(line.DozePrice),
			number(line.CPUHours), number(line.GiBHours),
			number(line.RunningHours), number(line.DozingHours), number(line.AsleepHours), number(line.StoppedHours), number(line.OtherHours),
		})
	}
	return csv.NewWriter(to).WriteAll(rows)
}
