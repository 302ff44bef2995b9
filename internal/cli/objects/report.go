package objects

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/power/savings"
)

// reportFlags are those of "dormouse report".
type reportFlags struct {
	month, since, by, output string
	prices                   v1alpha1.Prices
	advice                   bool
}

// ReportCommand returns "dormouse report".
func ReportCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "report",
		Short: "Show the price of the requests that sleeping and dozing have released",
		Long: "Show the price of the requests that sleeping and dozing have released.\n\n" +
			"That is money saved only when nodes go away as a result. Days are in UTC. It covers every namespace, unless you give -n.",
		Example: "  dormouse report --month last --by label=team\n  dormouse report --since 90d -o csv\n  dormouse report --advice",
		Args:    command.Arguments(0, 0),
	}
	var given reportFlags
	flags := cmd.Flags()
	flags.StringVar(&given.month, "month", "", "a month such as 2026-01, or last (default: this month so far)")
	flags.StringVar(&given.since, "since", "", "a date such as 2026-01-15, or a number of days such as 30d")
	flags.StringVar(&given.by, "by", "namespace", "group by namespace, kind, owner or label=KEY")
	flags.StringVarP(&given.output, "output", "o", "", "print csv or json")
	flags.StringVar(&given.prices.CPUHour, "cpu-price", "", "the price of one CPU for an hour (default: the administrator's)")
	flags.StringVar(&given.prices.MemoryGiBHour, "memory-price", "", "the price of one GiB for an hour (default: the administrator's)")
	flags.StringVar(&given.prices.Currency, "currency", "", "the currency of those two prices")
	flags.BoolVar(&given.advice, "advice", false, "list where more could be saved instead, from the last week")
	cmd.MarkFlagsMutuallyExclusive("month", "since", "advice")
	cmd.MarkFlagsMutuallyExclusive("by", "advice")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		query, err := given.query(*s.Flags.Namespace)
		if err != nil {
			return err
		}
		c, err := s.Connect()
		if err != nil {
			return err
		}
		if given.advice {
			err = printAdvice(cmd.Context(), s, c, query, given.output)
		} else {
			err = printReport(cmd.Context(), s, c, query, given.output)
		}
		if apierrors.IsForbidden(err) {
			return errors.New("you may not read the record of savings, which covers the whole cluster; " +
				"ask for the ClusterRole dormouse-savings, or see your own namespaces in the shared console")
		}
		return err
	}
	return cmd
}

func (f *reportFlags) query(namespace string) (savings.Query, error) {
	query, err := savings.ParseQuery(f.month, f.since, f.by, time.Now())
	switch {
	case err != nil:
		return query, err
	case f.output != "" && f.output != "json" && (f.output != "csv" || f.advice):
		return query, fmt.Errorf("-o %s is not offered; a report takes csv or json, and advice takes json", f.output)
	case f.prices.Currency != "" && (f.prices.CPUHour == "" || f.prices.MemoryGiBHour == ""):
		return query, errors.New("--currency converts nothing; give --cpu-price and --memory-price in it too")
	}
	if namespace != "" {
		query.Sees = func(other string) bool { return other == namespace }
	}
	query.Prices = f.prices
	return query, savings.CheckPrices(v1alpha1.Prices{
		CPUHour:       cmp.Or(f.prices.CPUHour, "0"),
		MemoryGiBHour: cmp.Or(f.prices.MemoryGiBHour, "0"),
		Currency:      cmp.Or(f.prices.Currency, savings.DefaultPrices.Currency),
	})
}

func printReport(ctx context.Context, s *command.Session, c *command.Cluster, query savings.Query, output string) error {
	report, err := savings.Read(ctx, c, query)
	if err != nil {
		return err
	}
	fmt.Fprintln(s.Err, describePeriod(report, query))
	switch {
	case output == "csv":
		return report.WriteCSV(s.Out)
	case output != "":
		return new(command.Format(output)).Print(s.Out, report)
	case len(report.Lines) == 0:
		return nil
	}
	rows := [][]string{{
		strings.ToUpper(strings.TrimPrefix(report.By, "label=")), "RELEASED (" + report.Currency + ")", "SLEEPING", "DOZING",
		"CPU-HOURS", "GIB-HOURS", "HOURS ASLEEP", "HOURS DOZING", "HOURS RUNNING", "HOURS SUSPENDED",
	}}
	for _, line := range append(report.Lines, report.Total) {
		row := []string{line.Name}
		for _, price := range []float64{line.Price, line.SleepPrice, line.DozePrice} {
			row = append(row, fmt.Sprintf("%.2f", price))
		}
		for _, hours := range []float64{line.CPUHours, line.GiBHours, line.AsleepHours, line.DozingHours, line.RunningHours, line.StoppedHours} {
			row = append(row, fmt.Sprintf("%.1f", hours))
		}
		rows = append(rows, row)
	}
	if err := command.PrintRows(s.Out, rows); err != nil {
		return err
	}
	fmt.Fprintln(s.Err, report.Meaning)
	return nil
}

func describePeriod(report *savings.Report, query savings.Query) string {
	if len(report.Lines) == 0 {
		return fmt.Sprintf("nothing was recorded from %s to %s", report.From, report.To)
	}
	return fmt.Sprintf("%s to %s in UTC: %d of %d days are recorded, up to %s",
		report.From, report.To, len(report.Days), query.To.Sub(query.From)/savings.Day, report.Until.Format(time.RFC3339))
}

func printAdvice(ctx context.Context, s *command.Session, c *command.Cluster, query savings.Query, output string) error {
	advice, err := savings.ReadAdvice(ctx, c, time.Now(), func(track *savings.Track) bool { return query.Sees == nil || query.Sees(track.Namespace) })
	if err != nil {
		return err
	}
	if output != "" {
		return new(command.Format(output)).Print(s.Out, advice)
	}
	rows := [][]string{{"FINDING", "NAMESPACE", "NAME", "OWNER", "WHAT", "WHY"}}
	add := func(title string, findings []savings.Finding) {
		for _, found := range findings {
			rows = append(rows, []string{title, found.Namespace, strings.ToLower(found.Kind) + "/" + found.Name, found.Owner, found.What, found.Why})
		}
	}
	add("never sleeps", advice.NeverSleeps)
	add("woken soon", advice.WokenSoon)
	add("unused", advice.Unused)
	if len(rows) == 1 {
		fmt.Fprintln(s.Err, "nothing has stayed awake for a day, been woken again and again, or gone unused for two weeks")
		return nil
	}
	return command.PrintRows(s.Out, rows)
}
