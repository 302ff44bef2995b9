// Package previews has the commands that make, list, extend and remove previews.
package previews

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/client/preview"
	"dormouse.dev/dormouse/internal/power/lifetime"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// Command returns "dormouse preview" and its subcommands.
func Command(s *command.Session) *cobra.Command {
	cmd := command.Group("preview", "Run a chart or some manifests in a namespace that sleeps, and ends on its own")
	cmd.AddCommand(upCommand(s), listCommand(s), extendCommand(s), downCommand(s))
	return cmd
}

// Summary is what -o json prints of a preview.
type Summary struct {
	Name      string         `json:"name"`
	Namespace string         `json:"namespace"`
	URLs      []string       `json:"urls"`
	Expires   *metav1.Time   `json:"expires"`
	Owner     string         `json:"owner"`
	State     v1alpha1.State `json:"state"`
}

func summarize(of *v1alpha1.Preview) Summary {
	return Summary{
		Name:      preview.NameOf(of),
		Namespace: of.Name,
		URLs:      append([]string{}, of.Status.URLs...),
		Expires:   of.Status.ExpiresAt,
		Owner:     of.Spec.Owner,
		State:     of.Status.State,
	}
}

func classFlag(cmd *cobra.Command) *string {
	return cmd.Flags().String("class", "", "its PreviewClass (default: the only one that you may use, or the one called default)")
}

// queryOf returns the query for a command that takes either a name or --namespace.
func queryOf(s *command.Session, args []string, class string) (preview.Query, error) {
	query := preview.Query{Name: strings.Join(args, ""), Namespace: *s.Flags.Namespace, Class: class}
	if (strings.TrimSpace(query.Name) == "") == (query.Namespace == "") {
		return query, errors.New("give either the preview's name or, with -n, its namespace; if a variable gives it, check that it is set")
	}
	return query, nil
}

// lookUp completes query. It returns the preview that the user means, which may be nil, and all that there are.
func lookUp(ctx context.Context, c *command.Cluster, query *preview.Query) (*v1alpha1.Preview, []v1alpha1.Preview, error) {
	var err error
	query.User, err = kube.WhoAmI(ctx, c)
	if err != nil {
		return nil, nil, err
	}
	all, err := preview.List(ctx, c)
	if err != nil {
		return nil, nil, err
	}
	found, err := query.Find(all)
	return found, all, err
}

func notFound(query preview.Query, all []v1alpha1.Preview) string {
	if query.Name == "" {
		return "there is no preview in namespace " + query.Namespace
	}
	message := "you have no preview " + preview.ShortName(query.Name)
	if others := query.Namesakes(all); len(others) > 0 {
		message += "; for another owner's, leave out the name and pass -n " + strings.Join(others, " or -n ")
	}
	return message
}

func listCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List previews, with their owners, addresses and ends"}
	mine := cmd.Flags().Bool("mine", false, "list only those that you own")
	output := command.FormatFlag(cmd)
	return s.WithCluster(cmd, 0, func(ctx context.Context, c *command.Cluster, _ []string) error {
		all, err := preview.List(ctx, c)
		if err == nil && *mine {
			var user string
			user, err = kube.WhoAmI(ctx, c)
			all = slices.DeleteFunc(all, func(one v1alpha1.Preview) bool { return one.Spec.Owner != user })
		}
		switch {
		case err != nil:
			return err
		case *output != "":
			summaries := []Summary{}
			for i := range all {
				summaries = append(summaries, summarize(&all[i]))
			}
			return output.Print(s.Out, summaries)
		case len(all) == 0:
			fmt.Fprintln(s.Err, "There are no previews.")
			return nil
		}
		return command.PrintPreviews(s.Out, all)
	})
}

func extendCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "extend (NAME | -n NAMESPACE)",
		Short:   "Move a preview's end, as far as its class allows",
		Example: "  dormouse preview extend pr-412 --by 2d",
	}
	by := cmd.Flags().String("by", "1d", "how much longer it lives, such as 12h or 3d")
	class := classFlag(cmd)
	s.WithCluster(cmd, 1, func(ctx context.Context, c *command.Cluster, args []string) error {
		length, err := lifetime.Parse(*by)
		if err != nil {
			return fmt.Errorf("--by: %w", err)
		}
		query, err := queryOf(s, args, *class)
		if err != nil {
			return err
		}
		found, all, err := lookUp(ctx, c, &query)
		if err != nil {
			return err
		}
		if found == nil {
			return errors.New(notFound(query, all))
		}
		end, err := preview.Extend(ctx, c, found, length)
		if err != nil {
			return err
		}
		fmt.Fprintf(s.Out, "preview %s now ends %s, at %s\n",
			preview.NameOf(found), command.DescribeEnd(&metav1.Time{Time: end}, time.Now()), lifetime.Stamp(end))
		return nil
	})
	cmd.Args = command.Arguments(0, 1)
	return cmd
}

func downCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{Use: "down (NAME | -n NAMESPACE)", Short: "Remove a preview, with its namespace and its data"}
	class := classFlag(cmd)
	timeout := command.WaitFlags(cmd)
	s.WithCluster(cmd, 1, func(ctx context.Context, c *command.Cluster, args []string) error {
		query, err := queryOf(s, args, *class)
		if err != nil {
			return err
		}
		found, all, err := lookUp(ctx, c, &query)
		if err != nil {
			return err
		}
		if found == nil && query.Name != "" && query.Class == "" && len(query.Namesakes(all)) > 0 {
			return errors.New(notFound(query, all))
		}
		if found == nil {
			// That is no failure, because a preview may well have expired before its pull request is closed.
			fmt.Fprintln(s.Err, notFound(query, all))
			return nil
		}
		if err := c.Delete(ctx, found, client.Preconditions{UID: &found.UID}); client.IgnoreNotFound(err) != nil {
			return command.PolicyMessage(err)
		}
		if timeout() == 0 {
			fmt.Fprintf(s.Out, "preview %s is being deleted\n", preview.NameOf(found))
			return nil
		}
		if err := awaitGone(ctx, s, c, found, timeout()); err != nil {
			return err
		}
		fmt.Fprintf(s.Out, "preview %s deleted\n", preview.NameOf(found))
		return nil
	})
	cmd.Args = command.Arguments(0, 1)
	return cmd
}

func awaitGone(ctx context.Context, s *command.Session, c *command.Cluster, deleted *v1alpha1.Preview, timeout time.Duration) error {
	return s.Await(ctx, timeout, func(ctx context.Context) (string, error) {
		var fresh v1alpha1.Preview
		err := c.Get(ctx, client.ObjectKeyFromObject(deleted), &fresh)
		if apierrors.IsNotFound(err) || err == nil && fresh.UID != deleted.UID {
			return "", nil
		}
		if fresh.Status.State == v1alpha1.StateDeleting {
			return fresh.Status.Why, err
		}
		return "its namespace is being deleted", err
	})
}
