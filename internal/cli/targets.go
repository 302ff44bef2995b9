package cli

import (
	"context"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/client/remote"
	"dormouse.dev/dormouse/internal/reconcile/children"
)

// find returns the object that NAME or KIND/NAME means.
func (c *cluster) find(ctx context.Context, reference string) (v1alpha1.Sleeper, error) {
	kinds, name := remote.Kinds, reference
	if kindName, rest, qualified := strings.Cut(reference, "/"); qualified {
		if kinds, name = remote.KindsNamed(kindName), rest; len(kinds) == 0 {
			return nil, fmt.Errorf("%q is not a kind of Dormouse's; to see what there is, run: dormouse get", kindName)
		}
	}
	var found []v1alpha1.Sleeper
	var hidden []error
	for _, kind := range kinds {
		target := kind.Empty.DeepCopyObject().(v1alpha1.Sleeper)
		if err := c.Get(ctx, client.ObjectKey{Namespace: c.namespace, Name: name}, target); err == nil {
			found = append(found, target)
		} else if remote.OutOfSight(err) {
			hidden = append(hidden, err)
		} else if !apierrors.IsNotFound(err) {
			return nil, err
		}
	}
	if len(hidden) == len(kinds) {
		return nil, hidden[0]
	}
	switch len(found) {
	case 0:
		return nil, fmt.Errorf("namespace %s has nothing called %s; to see what there is, run: dormouse get -A", c.namespace, reference)
	case 1:
		return found[0], nil
	}
	return nil, fmt.Errorf("%s is ambiguous; say %s or %s", name, nameOf(found[0]), nameOf(found[1]))
}

func (c *cluster) list(ctx context.Context, kinds []remote.Kind, options ...client.ListOption) (targets []v1alpha1.Sleeper, err error) {
	hidden := 0
	for _, kind := range kinds {
		list := kind.List.DeepCopyObject().(client.ObjectList)
		if err := c.List(ctx, list, options...); err != nil {
			if hidden++; !remote.OutOfSight(err) || hidden == len(kinds) {
				return nil, err
			}
		}
		if err := meta.EachListItem(list, func(item runtime.Object) error {
			targets = append(targets, item.(v1alpha1.Sleeper))
			return nil
		}); err != nil {
			return nil, err
		}
	}
	return targets, nil
}

// targetCommand finishes a command whose first argument names a target. "KIND NAME" works too, as in kubectl.
func (s *session) targetCommand(cmd *cobra.Command, moreArguments int, run func(ctx context.Context, c *cluster, target v1alpha1.Sleeper, args []string) error) *cobra.Command {
	join := func(args []string) []string {
		if len(args) > 1 && len(remote.KindsNamed(args[0])) > 0 && !portPattern.MatchString(args[1]) {
			return append([]string{args[0] + "/" + args[1]}, args[2:]...)
		}
		return args
	}
	cmd.ValidArgsFunction = s.completeTargets
	cmd.Args = func(cmd *cobra.Command, args []string) error { return arguments(1, 1+moreArguments)(cmd, join(args)) }
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := s.cluster()
		if err != nil {
			return err
		}
		args = join(args)
		target, err := c.find(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		return run(cmd.Context(), c, target, args[1:])
	}
	return cmd
}

// kindCommand finishes a command whose first argument names an object of one kind. A USER@ before that is left to the command.
func kindCommand[Kind v1alpha1.Sleeper](s *session, cmd *cobra.Command, most int, run func(ctx context.Context, c *cluster, target Kind, args []string) error) *cobra.Command {
	var none Kind
	kind := children.KindOf(none)
	cmd.Args = arguments(1, most)
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		return s.completeKinds(cmd, remote.KindsNamed(kind), args, prefix)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := s.cluster()
		if err != nil {
			return err
		}
		found, err := c.find(cmd.Context(), strings.ToLower(kind)+"/"+args[0][strings.LastIndexAny(args[0], "@/")+1:])
		if err != nil {
			return err
		}
		return run(cmd.Context(), c, found.(Kind), args)
	}
	return cmd
}

func (s *session) completeTargets(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	return s.completeKinds(cmd, remote.Kinds, args, prefix)
}

func (s *session) completeKinds(cmd *cobra.Command, kinds []remote.Kind, args []string, prefix string) (names []string, _ cobra.ShellCompDirective) {
	c, err := s.cluster()
	if err != nil || len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	targets, _ := c.list(cmd.Context(), kinds, client.InNamespace(c.namespace))
	for _, target := range targets {
		if name := target.GetName(); strings.HasPrefix(name, prefix) {
			names = append(names, name)
		} else if strings.HasPrefix(nameOf(target), prefix) {
			names = append(names, nameOf(target))
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
