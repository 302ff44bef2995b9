package setup

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/localcluster"
	"dormouse.dev/dormouse/internal/localcluster/state"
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
	cmd := &cobra.Command{Use: "up", Short: "Start a real Kubernetes on this machine, without Docker", Args: command.Arguments(0, 0)}
	controlPlaneOnly := cmd.Flags().Bool("control-plane-only", false, "start no node: needs no root, and runs no pods")
	return WithDir(cmd, func(ctx context.Context, dir state.Dir, _ []string) error {
		options := localcluster.Options{Dir: dir, ControlPlaneOnly: *controlPlaneOnly, Progress: s.Err}
		if !*controlPlaneOnly && os.Geteuid() != 0 && !localcluster.Running(dir) {
			return PrepareThenSudo(ctx, s, options)
		}
		if err := Up(ctx, s, options); err != nil {
			return err
		}
		fmt.Fprintf(s.Out, "\nTo use it:\n  %s\n", Exports(dir))
		if !*controlPlaneOnly {
			fmt.Fprintln(s.Out, "  dormouse install")
		}
		return nil
	})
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
	return nil
}

// Exports returns the shell line that selects the cluster in dir, and puts its kubectl and dormouse on PATH.
func Exports(dir state.Dir) string {
	line := fmt.Sprintf("export KUBECONFIG=%s PATH=%s:\"$PATH\"", ShellQuote(dir.Kubeconfig()), ShellQuote(dir.Path("bin")))
	if standard, err := state.Resolve(""); err != nil || standard != dir {
		line += " " + state.DirVariable + "=" + ShellQuote(string(dir))
	}
	return line
}

func downCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{Use: "down", Short: "Stop the local cluster; its state folder stays", Args: command.Arguments(0, 0)}
	return WithDir(cmd, func(ctx context.Context, dir state.Dir, _ []string) error {
		if !localcluster.Running(dir) && !localcluster.NeedsRootToStop(dir) {
			fmt.Fprintln(s.Out, "no local cluster runs in", dir)
			return nil
		}
		if localcluster.NeedsRootToStop(dir) && os.Geteuid() != 0 {
			return sudo(ctx, s, "--dir="+string(dir))
		}
		if err := localcluster.Down(ctx, dir); err != nil {
			return err
		}
		fmt.Fprintln(s.Out, "local cluster stopped; its data stays in", dir)
		return nil
	})
}
