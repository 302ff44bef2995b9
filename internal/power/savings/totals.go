package savings

import (
	"cmp"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"time"

	"k8s.io/apimachinery/pkg/labels"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// The columns of a day's totals. They are a stored format: a later release may only add columns at the end.
var (
	groupColumns  = []string{"namespace", "kind", "owner", "labels"}
	amountColumns = [...]string{
		"runningSeconds", "dozingSeconds", "asleepSeconds", "stoppedSeconds", "otherSeconds",
		"sleepMilliCPUSeconds", "sleepMiBSeconds", "dozeMilliCPUSeconds", "dozeMiBSeconds",
	}
)

// These index an amounts.
const (
	runningSeconds = iota
	dozingSeconds
	asleepSeconds
	stoppedSeconds
	otherSeconds
	sleepCPU
	sleepMemory
	dozeCPU
	dozeMemory
)

type amounts [len(amountColumns)]int64

// group is the objects that share a line of the totals. Its labels are written as a selector would be.
type group struct{ namespace, kind, owner, labels string }

func (a *amounts) add(change Change, seconds int64) {
	column, cpu, memory := otherSeconds, dozeCPU, dozeMemory
	switch change.State {
	case v1alpha1.StateRunning:
		column = runningSeconds
	case v1alpha1.StateDozing:
		column = dozingSeconds
	case v1alpha1.StateAsleep:
		column, cpu, memory = asleepSeconds, sleepCPU, sleepMemory
	case v1alpha1.StateStopped:
		column = stoppedSeconds
	default:
	}
	a[column] += seconds
	a[cpu] += seconds * change.MilliCPU
	a[memory] += seconds * change.MemoryMiB
}

// writeTotals adds tracks up over a period, and writes the sums as CSV.
func writeTotals(to io.Writer, tracks []Track, from, until time.Time) error {
	sums := map[group]*amounts{}
	for i := range tracks {
		track := &tracks[i]
		key := group{track.Namespace, track.Kind, track.Owner, labels.Set(track.Labels).String()}
		if sums[key] == nil {
			sums[key] = &amounts{}
		}
		for change, seconds := range track.stretches(from.Unix(), until.Unix()) {
			sums[key].add(change, seconds)
		}
	}
	inOrder := func(a, b group) int {
		return cmp.Or(cmp.Compare(a.namespace, b.namespace), cmp.Compare(a.kind, b.kind), cmp.Compare(a.owner, b.owner),
			cmp.Compare(a.labels, b.labels))
	}
	lines := [][]string{slices.Concat(groupColumns, amountColumns[:])}
	for _, key := range slices.SortedFunc(maps.Keys(sums), inOrder) {
		line := []string{key.namespace, key.kind, key.owner, key.labels}
		for _, amount := range sums[key] {
			line = append(line, strconv.FormatInt(amount, 10))
		}
		lines = append(lines, line)
	}
	return csv.NewWriter(to).WriteAll(lines)
}

// readTotals calls visit for each line that writeTotals has written.
func readTotals(from io.Reader, visit func(group, *amounts)) error {
	lines := csv.NewReader(from)
	lines.ReuseRecord = true
	header, err := lines.Read()
	if err != nil || len(header) < len(groupColumns)+len(amountColumns) {
		return errors.Join(errors.New("it lacks some columns"), err)
	}
	var sums amounts
	for {
		line, err := lines.Read()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err != nil {
			return err
		}
		for i := range sums {
			sums[i], err = strconv.ParseInt(line[len(groupColumns)+i], 10, 64)
			if err != nil {
				return fmt.Errorf("its column %s: %w", amountColumns[i], err)
			}
		}
		visit(group{line[0], line[1], line[2], line[3]}, &sums)
	}
}
