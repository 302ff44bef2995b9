package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/cli/install"
	"dormouse.dev/dormouse/internal/localcluster"
	"dormouse.dev/dormouse/internal/localcluster/node"
	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/packaging/image"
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

func imageLoadCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "load ARCHIVE...",
		Short: "Load image archives, such as those of docker save, into the local cluster",
		Args:  command.Arguments(1, -1),
	}
	return WithDir(cmd, func(ctx context.Context, dir state.Dir, paths []string) error {
		if selected := selectedLocalCluster(s); selected != "" && !cmd.Flags().Changed("dir") {
			dir = selected
		}
		if !localcluster.HasNode(dir) {
			return fmt.Errorf("no local cluster with a node runs in %s; start one with: dormouse up", dir)
		}
		for _, path := range paths {
			archive := io.NopCloser(s.In)
			if path != "-" {
				var err error
				archive, err = os.Open(path)
				if err != nil {
					return err
				}
			}
			names, err := node.LoadArchive(ctx, dir, archive)
			_ = archive.Close()
			if err != nil {
				return fmt.Errorf("%s: %w; give an archive from docker save, or an OCI layout in a tar", path, err)
			}
			if len(names) == 0 {
				return fmt.Errorf("%s holds no image with a name; save it by its name, not by its id", path)
			}
			for _, loaded := range names {
				fmt.Fprintln(s.Out, loaded)
			}
		}
		return nil
	})
}

// selectedLocalCluster returns the state folder of the cluster that kubectl's flags select, or "" if that is not a
// local cluster.
func selectedLocalCluster(s *command.Session) state.Dir {
	config, err := s.Flags.ToRawKubeConfigLoader().RawConfig()
	if err != nil || *s.Flags.APIServer != "" {
		return ""
	}
	current := config.Contexts[cmp.Or(*s.Flags.Context, config.CurrentContext)]
	if current == nil || config.Clusters[current.Cluster] == nil {
		return ""
	}
	file, err := filepath.Abs(config.Clusters[current.Cluster].LocationOfOrigin)
	if dir := state.Dir(filepath.Dir(file)); err == nil && dir.Exists() {
		return dir
	}
	return ""
}

// equipIfLocal loads Dormouse's image, the demo's image and the images of the wanted families into the local cluster,
// and returns the chart values that refer to them. It returns nil for any other cluster.
func equipIfLocal(ctx context.Context, s *command.Session, wanted func(family string) bool) (install.Values, error) {
	dir := selectedLocalCluster(s)
	if dir == "" {
		return nil, nil
	}
	if !localcluster.HasNode(dir) {
		return nil, errors.New(
			"this local cluster has no node, so no pod would run; " +
				"start it without --control-plane-only, or pass --image any --wait=false to install only the API")
	}
	self, err := image.Self(ctx, image.Source{})
	if err != nil {
		return nil, err
	}
	hello, err := image.Hello(self)
	if err != nil {
		return nil, err
	}
	tag, err := image.Name(image.LocalRepository, self)
	if err != nil {
		return nil, err
	}
	if err := node.LoadImages(ctx, dir, image.Named{
		tag: self,
		name.MustParseReference(image.HelloReference).(name.Tag): hello,
	}); err != nil {
		return nil, err
	}
	values := install.Values{"image": tag.String()}
	machines := wanted("machines") && runtime.GOARCH == "amd64"
	if machines {
		withQEMU, err := equipLocalFleet(ctx, s, dir, self)
		if err != nil {
			return nil, fmt.Errorf("%w; to go without virtual machines, pass --set families.machines=false", err)
		}
		values["families"] = install.Values{"machines": true}
		values["machines"] = install.Values{"image": withQEMU}
	}
	if !wanted("devenvs") {
		return values, nil
	}
	devenvs, err := equipLocalDevenvs(ctx, s, dir, machines)
	if err != nil {
		return nil, fmt.Errorf("%w; to go without Devenvs, pass --set families.devenvs=false", err)
	}
	return install.Over(values, devenvs), nil
}
