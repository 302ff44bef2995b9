package objects

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/client/preview"
	"dormouse.dev/dormouse/internal/client/remote"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/kinds"
)

// GetCommand returns "dormouse get".
func GetCommand(s *command.Session) *cobra.Command {
	var allNamespaces bool
	var selector string
	cmd := &cobra.Command{
		Use:               "get [KIND] [NAME...]",
		Short:             "List what there is, whether it is awake, and what sleep has saved",
		Example:           "  dormouse get -A\n  dormouse get app/shop -o yaml",
		ValidArgsFunction: s.CompleteTargets,
	}
	output := command.FormatFlag(cmd)
	cmd.Flags().BoolVarP(&allNamespaces, "all-namespaces", "A", false, "list every namespace")
	cmd.Flags().StringVarP(&selector, "selector", "l", "", "list only what has these labels")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := s.Connect()
		if err != nil {
			return err
		}
		if len(args) == 1 && strings.TrimSuffix(strings.ToLower(args[0]), "s") == "preview" {
			return getPreviews(cmd.Context(), s, c, output)
		}
		listsAll := len(args) == 0 && selector == ""
		among := kinds.Sleeping()
		if len(args) > 0 && len(kinds.SleepingCalled(args[0])) > 0 {
			among = kinds.SleepingCalled(args[0])
			args = args[1:]
		}
		var previews []v1alpha1.Preview
		if listsAll && *output == "" {
			previews, err = preview.List(cmd.Context(), c)
			if err != nil && !remote.IsKindUnavailable(err) {
				return err
			}
		}
		targets, err := choose(cmd.Context(), c, among, args, selector, allNamespaces)
		switch {
		// An account for CI has rights in its previews alone.
		case err != nil && (len(previews) == 0 || !remote.IsKindUnavailable(err)):
			return err
		case *output != "" && len(args) == 1:
			return output.Print(s.Out, command.Printable(targets[0]))
		case *output != "":
			return output.Print(s.Out, command.ListOf(targets))
		}
		if err := printTables(s, c, targets, previews, allNamespaces); err != nil {
			return err
		}
		if total := describeSavings(slices.DeleteFunc(targets, isEnvironment), time.Now()); total != "" {
			fmt.Fprintf(s.Out, "\n%s\n", total)
		}
		return nil
	}
	return cmd
}

// printTables shows previews whatever the namespace, since they belong to none.
func printTables(
	s *command.Session,
	c *command.Cluster,
	targets []v1alpha1.Sleepable,
	previews []v1alpha1.Preview,
	allNamespaces bool,
) error {
	if len(previews) > 0 {
		if err := command.PrintPreviews(s.Out, previews); err != nil || len(targets) == 0 {
			return err
		}
		fmt.Fprintln(s.Out)
	}
	return s.PrintListing(c, rowsOf(targets), allNamespaces)
}

func getPreviews(ctx context.Context, s *command.Session, c *command.Cluster, output *command.Format) error {
	previews, err := preview.List(ctx, c)
	if err != nil {
		return err
	}
	if *output == "" {
		return printTables(s, c, nil, previews, true)
	}
	var objects []*v1alpha1.Preview
	for i := range previews {
		objects = append(objects, &previews[i])
	}
	return output.Print(s.Out, command.ListOf(objects))
}

func choose(
	ctx context.Context,
	c *command.Cluster,
	among []kinds.Kind,
	names []string,
	selector string,
	allNamespaces bool,
) (targets []v1alpha1.Sleepable, err error) {
	if len(names) == 0 {
		matching, err := labels.Parse(selector)
		if err != nil {
			return nil, fmt.Errorf("--selector: %w", err)
		}
		return c.ListTargets(ctx, among, c.Scope(allNamespaces), client.MatchingLabelsSelector{Selector: matching})
	}
	if allNamespaces || selector != "" {
		return nil, errors.New("names cannot be combined with --all-namespaces or --selector")
	}
	for _, name := range names {
		if len(among) == 1 && !strings.Contains(name, "/") {
			name = among[0].Resource() + "/" + name
		}
		target, err := c.Find(ctx, name)
		if err != nil {
			return nil, err
		}
		targets = append(targets, target)
	}
	return targets, nil
}

func rowsOf(targets []v1alpha1.Sleepable) [][]string {
	rows := [][]string{{"NAMESPACE", "KIND", "NAME", "STATE", "WHY", "ADDRESS"}}
	for _, target := range targets {
		status := target.GetPowerStatus()
		rows = append(rows, []string{
			target.GetNamespace(),
			children.KindOf(target),
			target.GetName(),
			string(status.State),
			command.ShortWhy(status.Why),
			status.Address,
		})
	}
	return rows
}

// isEnvironment reports whether target is an Environment. The totals leave those out, because their members are already
// counted.
func isEnvironment(target v1alpha1.Sleepable) bool {
	_, is := target.(*v1alpha1.Environment)
	return is
}
