package environments

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/controller/environment"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/power/lifetime"
	"dormouse.dev/dormouse/internal/reconcile/kinds"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

// Command returns "dormouse env" and its subcommands.
func Command(s *command.Session) *cobra.Command {
	cmd := command.Group("env", "Make environments from templates, extend them and remove them")
	cmd.AddCommand(envCreateCommand(s), envListCommand(s), envExtendCommand(s), envDeleteCommand(s))
	return cmd
}

func envCreateCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "create TEMPLATE",
		Short:   "Make an environment, and wait until it is ready",
		Example: "  dormouse env create preview --set commit=0a1b2c3 --ttl 3d",
	}
	request := environment.Request{Parameters: map[string]string{}}
	cmd.Flags().StringVar(&request.Name, "name", "", "call it this (default: the template's name, with a random ending)")
	cmd.Flags().StringVar(&request.TTL, "ttl", "", "delete it after this long, such as 12h or 3d (default: the template's)")
	settings := cmd.Flags().StringArray("set", nil, "give a parameter a value, as NAME=VALUE")
	output := command.FormatFlag(cmd)
	timeout := command.WaitFlags(cmd)
	return s.WithCluster(cmd, 1, func(ctx context.Context, c *command.Cluster, args []string) error {
		for _, setting := range *settings {
			name, value, ok := strings.Cut(setting, "=")
			if _, repeated := request.Parameters[name]; !ok || repeated {
				return fmt.Errorf("--set %.63s: give each parameter once, as NAME=VALUE", name)
			}
			request.Parameters[name] = value
		}
		request.Namespace = c.Namespace
		request.Template = args[0]
		env, err := environment.Create(ctx, c, request)
		if err != nil {
			return err
		}
		progress := s
		if *output != "" {
			progress = &command.Session{Out: s.Err, Err: s.Err}
		}
		if err := progress.AwaitReady(ctx, c, env, timeout()); err != nil {
			return fmt.Errorf("%w\nit stays, and follows any correction; to remove it, run: dormouse env delete -n %s %s",
				err, env.Namespace, env.Name)
		}
		fresh, err := c.Reload(ctx, env)
		switch {
		case err != nil:
			return err
		case *output != "":
			return output.Print(s.Out, command.Printable(fresh))
		case timeout() == 0:
			return nil
		}
		rows := [][]string{{"MEMBER", "KIND", "STATE", "ADDRESS"}}
		for _, member := range fresh.(*v1alpha1.Environment).Status.Members {
			rows = append(rows, []string{member.Name, member.Kind, string(member.State), cmp.Or(member.URL, member.Address)})
		}
		return command.PrintRows(s.Out, rows)
	})
}

func envListCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List environments, with their owners and when they end"}
	mine := cmd.Flags().Bool("mine", false, "list only those that you own")
	allNamespaces := cmd.Flags().BoolP("all-namespaces", "A", false, "list every namespace")
	output := command.FormatFlag(cmd)
	return s.WithCluster(cmd, 0, func(ctx context.Context, c *command.Cluster, _ []string) error {
		envs, err := c.ListTargets(ctx, kinds.SleepingCalled("environment"), c.Scope(*allNamespaces))
		if err == nil && *mine {
			var user string
			user, err = kube.WhoAmI(ctx, c)
			envs = slices.DeleteFunc(envs, func(env v1alpha1.Sleepable) bool { return env.(*v1alpha1.Environment).Spec.Owner != user })
		}
		if err != nil {
			return err
		}
		if *output != "" {
			return output.Print(s.Out, command.ListOf(envs))
		}
		rows := [][]string{{"NAMESPACE", "NAME", "TEMPLATE", "OWNER", "STATE", "READY", "EXPIRES", "ADDRESS"}}
		for _, target := range envs {
			env := target.(*v1alpha1.Environment)
			ready := 0
			for _, member := range env.Status.Members {
				if member.Ready {
					ready++
				}
			}
			rows = append(rows, []string{
				env.Namespace, env.Name, string(env.Spec.Template), env.Spec.Owner, string(env.Status.State),
				fmt.Sprintf("%d/%d", ready, len(env.Status.Members)),
				command.DescribeEnd(env.Status.ExpiresAt, time.Now()),
				env.Status.Address,
			})
		}
		return s.PrintListing(c, rows, *allNamespaces)
	})
}

func envExtendCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "extend NAME",
		Short:   "Move an environment's end, as far as its template allows",
		Example: "  dormouse env extend pr-412 --by 2d",
	}
	by := cmd.Flags().String("by", "1d", "how much longer it lives, such as 12h or 3d")
	return command.WithKind(s, cmd, 1, 1, func(ctx context.Context, c *command.Cluster, env *v1alpha1.Environment, _ []string) error {
		length, err := lifetime.Parse(*by)
		if err != nil {
			return fmt.Errorf("--by: %w", err)
		}
		end, err := environment.Extend(ctx, c, env, length)
		if err == nil {
			fmt.Fprintf(
				s.Out,
				"%s now ends %s, at %s\n",
				power.NameOf(env),
				command.DescribeEnd(&metav1.Time{Time: end}, time.Now()),
				end.Format(time.RFC3339),
			)
		}
		return err
	})
}

func envDeleteCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{Use: "delete NAME", Short: "Remove an environment, with its members and their data"}
	timeout := command.WaitFlags(cmd)
	return command.WithKind(s, cmd, 1, 1, func(ctx context.Context, c *command.Cluster, env *v1alpha1.Environment, _ []string) error {
		// With foreground deletion the Environment remains until its members are gone, so waiting for it also waits for
		// them.
		if err := c.Delete(ctx, env, client.PropagationPolicy(metav1.DeletePropagationForeground)); err != nil {
			return err
		}
		return s.AwaitGone(ctx, c, env, timeout(), func(v1alpha1.Sleepable) string { return "its members are being removed" })
	})
}
