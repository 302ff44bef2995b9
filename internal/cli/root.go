// Package cli is the command line. Results go to standard output, and progress to standard error.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"dormouse.dev/dormouse/internal/cli/android"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/cli/demo"
	"dormouse.dev/dormouse/internal/cli/devenvs"
	"dormouse.dev/dormouse/internal/cli/environments"
	"dormouse.dev/dormouse/internal/cli/flows"
	"dormouse.dev/dormouse/internal/cli/machines"
	"dormouse.dev/dormouse/internal/cli/manifests"
	"dormouse.dev/dormouse/internal/cli/objects"
	"dormouse.dev/dormouse/internal/cli/previews"
	"dormouse.dev/dormouse/internal/cli/servers"
	"dormouse.dev/dormouse/internal/cli/setup"
	"dormouse.dev/dormouse/internal/host/redroid"
)

// Main runs the command that the process's arguments name, and returns its exit status.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	root := newRoot(command.NewSession(os.Stdin, os.Stdout, os.Stderr))
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl-") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl dormouse"}
	}
	// In a device's pod, this program is mounted over Android's init, and is started with init's arguments.
	if os.Args[0] == redroid.InitPath {
		root.SetArgs(append([]string{"in-device", "init"}, os.Args[1:]...))
	}
	err := root.ExecuteContext(ctx)
	if status, ok := errors.AsType[command.ExitStatus](err); ok {
		return int(status)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", command.Explain(err))
		return 1
	}
	return 0
}

// Commands returns the tree of commands for generating documentation. They are not set up to be run.
func Commands() *cobra.Command { return newRoot(command.NewSession(nil, io.Discard, io.Discard)) }

func newRoot(s *command.Session) *cobra.Command {
	root := &cobra.Command{
		Use:           "dormouse",
		Short:         "Development and test environments that sleep when unused, and wake on the first connection",
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRun: func(cmd *cobra.Command, _ []string) {
			if cmd.Annotations[servers.ServerAnnotation] != "" {
				servers.LogAsServer(s.Err)
				return
			}
			// The libraries' logs would repeat, less clearly, the error that the command returns.
			log.SetLogger(logr.Discard())
			klog.SetLogger(logr.Discard())
		},
	}
	root.SetIn(s.In)
	root.SetOut(s.Out)
	root.SetErr(s.Err)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see: %s --help", err, cmd.CommandPath())
	})
	s.Flags.AddFlags(root.PersistentFlags())
	// Hide most of kubectl's flags, which would crowd out each command's own in the help.
	root.PersistentFlags().VisitAll(func(flag *pflag.Flag) {
		flag.Hidden = flag.Name != "namespace" && flag.Name != "kubeconfig" && flag.Name != "context"
	})

	addGroup(root, "Look",
		objects.GetCommand(s),
		objects.StatusCommand(s),
		objects.LogsCommand(s),
		objects.ConnectCommand(s),
		objects.ConsoleCommand(s),
		objects.ReportCommand(s),
	)
	addGroup(root, "Power", objects.WakeCommand(s), objects.SleepCommand(s), objects.SuspendCommand(s), objects.ResumeCommand(s))
	addGroup(root, "Environments", previews.Command(s), environments.Command(s))
	addGroup(root, "Android", android.Command(s), android.TaskCommand(s))
	addGroup(root, "Machines", machines.VMCommand(s), machines.DiskCommand(s), machines.FleetCommand(s))
	addGroup(root, "Clusters", devenvs.Command(s))
	addGroup(root, "Flows", flows.Command(s))
	addGroup(root, "Manifests", manifests.AdoptCommand(s), manifests.ImportCommand(s), manifests.ValidateCommand(s))
	addGroup(root, "Set up", append(setup.LocalCommands(s),
		demo.Command(s),
		setup.InstallCommand(s),
		setup.UninstallCommand(s),
		setup.DoctorCommand(s),
		setup.ImageCommand(s),
	)...)
	addGroup(root, "Servers", servers.Commands(s)...)
	root.AddCommand(setup.VersionCommand(s))
	return root
}

// addGroup adds commands, which the help lists under title.
func addGroup(root *cobra.Command, title string, commands ...*cobra.Command) {
	root.AddGroup(&cobra.Group{ID: title, Title: title + ":"})
	for _, cmd := range commands {
		cmd.GroupID = title
		root.AddCommand(cmd)
	}
}
