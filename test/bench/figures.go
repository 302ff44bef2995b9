//go:build linux

package main

import (
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"text/tabwriter"
)

// figure is one result. Most have no target, and are there to explain those that do.
type figure struct {
	key    string
	value  float64
	target *target
}

type target struct {
	bound   float64
	atLeast bool
}

func atMost(bound float64) *target  { return &target{bound: bound} }
func atLeast(bound float64) *target { return &target{bound: bound, atLeast: true} }

func (t *target) String() string {
	if t.atLeast {
		return fmt.Sprintf("at least %g", t.bound)
	}
	return fmt.Sprintf("at most %g", t.bound)
}

// missed is also true of a value that is not a number, which no comparison holds for.
func (f figure) missed() bool {
	switch {
	case f.target == nil:
		return false
	case f.target.atLeast:
		return !(f.value >= f.target.bound)
	default:
		return !(f.value <= f.target.bound)
	}
}

// report prints a table and a line of JSON, and then fails if a figure has missed its target.
func report(out io.Writer, figures []figure) error {
	table := tabwriter.NewWriter(out, 0, 0, 3, ' ', 0)
	fmt.Fprintln(table, "KEY\tVALUE\tTARGET\t")
	values := map[string]float64{}
	var missed []string
	for _, f := range figures {
		values[f.key] = math.Round(f.value*1000) / 1000
		verdict := "\t"
		if f.missed() {
			missed = append(missed, f.key)
			verdict = f.target.String() + "\tMISSED"
		} else if f.target != nil {
			verdict = f.target.String() + "\tmet"
		}
		fmt.Fprintf(table, "%s\t%g\t%s\n", f.key, values[f.key], verdict)
	}
	if err := table.Flush(); err != nil {
		return err
	}
	if err := json.NewEncoder(out).Encode(values); err != nil {
		return err
	}
	if len(missed) > 0 {
		return fmt.Errorf("these missed their targets: %s", strings.Join(missed, ", "))
	}
	return nil
}

// alternate measures ours, theirs, theirs, ours, and so on, so that neither always goes first.
func alternate[Side any](rounds int, ours, theirs Side, measure func(Side) (float64, error)) (samples [2][]float64, err error) {
	for turn := range 2 * rounds {
		side := (turn + 1) / 2 % 2
		sample, err := measure([]Side{ours, theirs}[side])
		if err != nil {
			return samples, err
		}
		samples[side] = append(samples[side], sample)
	}
	return samples, nil
}

func median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[len(sorted)/2] + sorted[(len(sorted)-1)/2]) / 2
}

// percentile returns the smallest sample that at least that percentage of the samples do not exceed.
func percentile(samples []float64, percent float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	rank := int(math.Ceil(percent * float64(len(sorted)) / 100))
	return sorted[rank-1]
}
