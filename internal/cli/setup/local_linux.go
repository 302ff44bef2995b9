package setup

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"

	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/client/drain"
	"dormouse.dev/dormouse/internal/localcluster"
	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/shell"
)

// LocalCommands returns "dormouse up", "dormouse down" and the hidden command that runs the local cluster's helper
// processes.
func LocalCommands(s *command.Session) []*cobra.Command {
	return []*cobra.Command{upCommand(s), downCommand(s), {
		Use: localcluster.HelperCommand, Hidden: true, DisableFlagParsing: true,
		RunE: func(cmd *cobra.Command, args []string) error { return localcluster.RunHelper(cmd.Context(), args) },
	}}
}

// WithDir adds the --dir flag to cmd, and sets cmd up to call run with the local cluster's state folder.
func WithDir(cmd *cobra.Command, run func(ctx context.Context, dir state.Dir, args []string) error) *cobra.Command {
	path := cmd.Flags().String("dir", "", "the local cluster's state folder (default $"+state.DirVariable+", or ~/.local/state/dormouse)")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		dir, err := state.Resolve(*path)
		if err != nil {
			return err
		}
		return run(cmd.Context(), dir, args)
	}
	return cmd
}

func upCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "up",
		Short: "Start a real Kubernetes on this machine, without Docker",
		Long: "Start a real Kubernetes on this machine, without Docker.\n\n" +
			"The cluster remembers its options but --swap, so a later dormouse up needs only those that change.\n" +
			"If the cluster runs already, this starts any of its nodes that have stopped.",
		Example: "  dormouse up --nodes 3 --ingress",
		Args:    command.Arguments(0, 0),
	}
	controlPlaneOnly := cmd.Flags().Bool("control-plane-only", false, "start no node: needs no root, and runs no pods")
	swap := cmd.Flags().String("swap", "0", "add a swap file of this size to this machine until dormouse down, so that pods can doze")
	cmd.MarkFlagsMutuallyExclusive("control-plane-only", "swap")
	reshape := addShapeFlags(cmd)
	return WithDir(cmd, func(ctx context.Context, dir state.Dir, _ []string) error {
		if nodes, _ := cmd.Flags().GetInt("nodes"); nodes < 1 {
			return fmt.Errorf("--nodes is %d; it must be at least 1, or pass --control-plane-only for none", nodes)
		}
		swapSize, err := parseSwap(*swap)
		if err != nil {
			return err
		}
		options := localcluster.Options{Dir: dir, ControlPlaneOnly: *controlPlaneOnly, Swap: swapSize, Reshape: reshape, Progress: s.Err}
		startsNodes := !*controlPlaneOnly && (!localcluster.Running(dir) || localcluster.HasStoppedNode(dir))
		if startsNodes && os.Geteuid() != 0 {
			return PrepareThenSudo(ctx, s, options)
		}
		if err := Up(ctx, s, options); err != nil {
			return err
		}
		settings, err := dir.Open()
		if err != nil {
			return err
		}
		if settings.IngressPort != 0 && !*controlPlaneOnly {
			fmt.Fprintf(s.Out, "Traefik serves each Ingress at http://NAME.localhost:%d\n", settings.IngressPort)
		}
		fmt.Fprintf(s.Out, "\nTo use it:\n  %s\n", Exports(dir))
		if !*controlPlaneOnly {
			fmt.Fprintln(s.Out, "  dormouse install")
		}
		return nil
	})
}

func parseSwap(text string) (int64, error) {
	size, err := resource.ParseQuantity(text)
	if err != nil || !size.IsZero() && size.Value() < localcluster.MinSwap {
		return 0, fmt.Errorf("--swap is %q; give a size of at least %dMi, such as 4Gi", text, localcluster.MinSwap>>20)
	}
	return size.Value(), nil
}

// addShapeFlags adds the flags that choose a cluster's shape. The function that it returns applies those that were given.
func addShapeFlags(cmd *cobra.Command) func(*state.Shape) {
	flags := cmd.Flags()
	nodes := flags.Int("nodes", 1, fmt.Sprintf("how many nodes to run, up to %d", state.MaxNodes))
	ingress := flags.Bool("ingress", false, "run Traefik, and serve Ingresses to this machine at names under localhost")
	ingressPort := flags.Uint16("ingress-port", 9080, "Traefik's port on this machine; implies --ingress")
	policies := flags.Bool("network-policies", false, "enforce NetworkPolicies (default true with several nodes)")
	dualStack := flags.Bool("dual-stack", false, "give pods and Services IPv6 addresses too")
	offline := flags.Bool("offline", false, "let nothing in the cluster connect out")
	limitedSwap := flags.Bool("limited-swap", false, "run the kubelets with swapBehavior LimitedSwap, which needs cgroup v2")
	for _, name := range []string{"nodes", "ingress", "ingress-port", "network-policies", "offline", "limited-swap"} {
		cmd.MarkFlagsMutuallyExclusive("control-plane-only", name)
	}
	return func(shape *state.Shape) {
		if flags.Changed("nodes") {
			shape.Nodes = *nodes
		}
		switch {
		case flags.Changed("ingress") && !*ingress:
			shape.IngressPort = 0
		case flags.Changed("ingress-port"), *ingress && shape.IngressPort == 0:
			shape.IngressPort = int(*ingressPort)
		}
		if flags.Changed("network-policies") {
			shape.NetworkPolicies = policies
		}
		if flags.Changed("dual-stack") {
			shape.DualStack = *dualStack
		}
		if flags.Changed("limited-swap") {
			shape.LimitedSwap = *limitedSwap
		}
		if flags.Changed("offline") {
			shape.Offline = *offline
		}
	}
}

// Up installs any missing programs, starts the local cluster, and prints how long the start took.
func Up(ctx context.Context, s *command.Session, options localcluster.Options) error {
	if _, err := localcluster.Prepare(ctx, options); err != nil {
		return err
	}
	started := time.Now()
	fmt.Fprintln(s.Err, "starting the local cluster in", options.Dir)
	if err := localcluster.Up(ctx, options); err != nil {
		return err
	}
	fmt.Fprintf(s.Out, "local cluster ready (%s)\n", command.Seconds(time.Since(started)))
	if options.Swap > 0 {
		fmt.Fprintf(s.Out, "this machine has a swap file in %s until the cluster stops\n", options.Dir)
	}
	return nil
}

// Exports returns the shell line that selects the cluster in dir, and puts its kubectl and dormouse on PATH.
func Exports(dir state.Dir) string {
	line := fmt.Sprintf("export KUBECONFIG=%s PATH=%s:\"$PATH\"", shell.Quote(dir.Kubeconfig()), shell.Quote(dir.Path("bin")))
	if standard, err := state.Resolve(""); err != nil || standard != dir {
		line += " " + state.DirVariable + "=" + shell.Quote(string(dir))
	}
	return line
}

func downCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "down",
		Short: "Stop the local cluster; its state folder stays",
		Args:  command.Arguments(0, 0),
	}
	hibernate := cmd.Flags().Bool("hibernate", true, "first save the memory of running machines, so that they go on after dormouse up")
	timeout := cmd.Flags().Duration("timeout", 5*time.Minute, "how long to wait for machines to hibernate")
	return WithDir(cmd, func(ctx context.Context, dir state.Dir, _ []string) error {
		if !localcluster.Running(dir) && !localcluster.NeedsRootToStop(dir) {
			fmt.Fprintln(s.Out, "no local cluster runs in", dir)
			return nil
		}
		if localcluster.NeedsRootToStop(dir) && os.Geteuid() != 0 {
			return sudo(ctx, s, "--dir="+string(dir))
		}
		if *hibernate && localcluster.IsReady(dir) && localcluster.HasNode(dir) {
			if err := hibernateMachines(ctx, s, dir, *timeout); err != nil {
				return fmt.Errorf("hibernating the cluster's machines: %w\n"+
					"the cluster still runs; to stop it and lose the memory of those machines, pass --hibernate=false", err)
			}
		}
		if err := localcluster.Down(ctx, dir); err != nil {
			return err
		}
		fmt.Fprintln(s.Out, "local cluster stopped; its data stays in", dir)
		return nil
	})
}

// hibernateMachines drains the Fleets of the cluster's nodes. If that fails, it lets the machines run again.
func hibernateMachines(ctx context.Context, s *command.Session, dir state.Dir, timeout time.Duration) (err error) {
	api, err := localcluster.Client(dir)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout+time.Minute)
	defer cancel()
	defer func() {
		if err != nil {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
			defer cancel()
			_ = localcluster.EndDrains(ctx, api)
		}
	}()
	fleets, err := localcluster.DrainFleets(ctx, dir, api)
	if err != nil {
		return err
	}
	return s.Await(ctx, timeout, func(ctx context.Context) (string, error) {
		for _, fleet := range fleets {
			if pending, err := drain.Pending(ctx, api, fleet); pending != "" || err != nil {
				return pending, err
			}
		}
		return "", nil
	})
}
