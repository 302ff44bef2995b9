package command

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/client/remote"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/kinds"
)

// Find returns the object that NAME or KIND/NAME refers to. A bare NAME is looked up in every kind that can sleep, and
// must match exactly one object.
func (c *Cluster) Find(ctx context.Context, reference string) (v1alpha1.Sleepable, error) {
	among := kinds.Sleeping()
	name := reference
	if kindName, rest, qualified := strings.Cut(reference, "/"); qualified {
		among = kinds.SleepingCalled(kindName)
		name = rest
		if len(among) == 0 {
			return nil, fmt.Errorf("%q is not a kind of Dormouse's; to see what there is, run: dormouse get", kindName)
		}
	}
	var found []v1alpha1.Sleepable
	var unavailable []error
	for _, kind := range among {
		target := kind.Object.DeepCopyObject().(v1alpha1.Sleepable)
		err := c.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: name}, target)
		switch {
		case err == nil:
			found = append(found, target)
		case remote.IsKindUnavailable(err):
			unavailable = append(unavailable, err)
		case !apierrors.IsNotFound(err):
			return nil, err
		}
	}
	if len(unavailable) == len(among) {
		return nil, unavailable[0]
	}
	switch len(found) {
	case 0:
		return nil, fmt.Errorf("namespace %s has nothing called %s; to see what there is, run: dormouse get -A", c.Namespace, reference)
	case 1:
		return found[0], nil
	}
	return nil, fmt.Errorf("%s is ambiguous; say %s or %s", name, power.NameOf(found[0]), power.NameOf(found[1]))
}

// ListTargets lists the objects of the given kinds. It skips a kind that is forbidden or not installed, and fails only
// if all of them are.
func (c *Cluster) ListTargets(
	ctx context.Context,
	among []kinds.Kind,
	options ...client.ListOption,
) (targets []v1alpha1.Sleepable, err error) {
	unavailable := 0
	for _, kind := range among {
		list := kind.List.DeepCopyObject().(client.ObjectList)
		if err := c.List(ctx, list, options...); err != nil {
			unavailable++
			if !remote.IsKindUnavailable(err) || unavailable == len(among) {
				return nil, err
			}
		}
		err := meta.EachListItem(list, func(item runtime.Object) error {
			targets = append(targets, item.(v1alpha1.Sleepable))
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return targets, nil
}

// WithTarget sets up cmd to look up the object that its first argument names, and call run with it and with up to
// moreArguments further arguments. The form "KIND NAME" works too, as in kubectl.
func (s *Session) WithTarget(
	cmd *cobra.Command,
	moreArguments int,
	run func(ctx context.Context, c *Cluster, target v1alpha1.Sleepable, args []string) error,
) *cobra.Command {
	join := func(args []string) []string {
		if len(args) > 1 && len(kinds.SleepingCalled(args[0])) > 0 && !PortPattern.MatchString(args[1]) {
			return append([]string{args[0] + "/" + args[1]}, args[2:]...)
		}
		return args
	}
	cmd.ValidArgsFunction = s.CompleteTargets
	cmd.Args = func(cmd *cobra.Command, args []string) error { return Arguments(1, 1+moreArguments)(cmd, join(args)) }
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c, err := s.Connect()
		if err != nil {
			return err
		}
		args = join(args)
		target, err := c.Find(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		return run(cmd.Context(), c, target, args[1:])
	}
	return cmd
}

// WithKind sets up cmd to look up the object of one kind that its first argument names, and call run with it. The
// name may have a USER@ or KIND/ prefix, and run receives all arguments unchanged.
func WithKind[Kind v1alpha1.Sleepable](
	s *Session,
	cmd *cobra.Command,
	least, most int,
	run func(ctx context.Context, c *Cluster, target Kind, args []string) error,
) *cobra.Command {
	var none Kind
	kind := children.KindOf(none)
	cmd.Args = Arguments(least, most)
	cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
		return s.CompleteKinds(cmd, kinds.SleepingCalled(kind), args, prefix)
	}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		name, err := nameOfKind(args[0], kind)
		if err != nil {
			return err
		}
		c, err := s.Connect()
		if err != nil {
			return err
		}
		found, err := c.Find(cmd.Context(), strings.ToLower(kind)+"/"+name)
		if err != nil {
			return err
		}
		return run(cmd.Context(), c, found.(Kind), args)
	}
	return cmd
}

// nameOfKind returns the name in [USER@][KIND/]NAME. It refuses any other kind, since another object may have that name.
func nameOfKind(argument, kind string) (string, error) {
	reference := argument[strings.LastIndex(argument, "@")+1:]
	called, name, hasKind := strings.Cut(reference, "/")
	if !hasKind {
		return reference, nil
	}
	if named := kinds.SleepingCalled(called); len(named) == 0 || named[0].Name() != kind {
		return "", fmt.Errorf("this command is for the kind %s, and %q names another kind; give just the name of the %[1]s", kind, reference)
	}
	return name, nil
}

// CompleteTargets is the shell completion for the name of any object that can sleep.
func (s *Session) CompleteTargets(cmd *cobra.Command, args []string, prefix string) ([]string, cobra.ShellCompDirective) {
	return s.CompleteKinds(cmd, kinds.Sleeping(), args, prefix)
}

// CompleteKinds is the shell completion for the name of an object of the given kinds.
func (s *Session) CompleteKinds(
	cmd *cobra.Command,
	among []kinds.Kind,
	args []string,
	prefix string,
) (names []string, _ cobra.ShellCompDirective) {
	c, err := s.Connect()
	if err != nil || len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	targets, _ := c.ListTargets(cmd.Context(), among, client.InNamespace(c.Namespace))
	for _, target := range targets {
		if name := target.GetName(); strings.HasPrefix(name, prefix) {
			names = append(names, name)
		} else if strings.HasPrefix(power.NameOf(target), prefix) {
			names = append(names, power.NameOf(target))
		}
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

// PortPattern matches [LOCAL:]PORT. An empty LOCAL is any free port.
var PortPattern = regexp.MustCompile(`^(?:(\d{0,5}):)?(\d{1,5})$`)

// FrontOf returns the member that serves an Environment's status.address. It returns a target of any other kind
// unchanged.
func (c *Cluster) FrontOf(ctx context.Context, target v1alpha1.Sleepable) (v1alpha1.Sleepable, error) {
	env, ok := target.(*v1alpha1.Environment)
	if !ok {
		return target, nil
	}
	for _, member := range env.Status.Members {
		address := env.Status.Address
		if address != "" && cmp.Or(member.URL, member.Address) == address && len(kinds.SleepingCalled(member.Kind)) > 0 {
			return c.Find(ctx, member.Kind+"/"+member.ObjectName)
		}
	}
	return nil, fmt.Errorf("%s has no member to stand for it; name one of those in: dormouse get -l %s=%s",
		power.NameOf(env), v1alpha1.LabelEnvironment, env.Name)
}
