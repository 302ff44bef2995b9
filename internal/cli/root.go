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
)

// Main runs the command that the process's arguments name, and returns its exit status.
func Main() int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	root := newRoot(newSession(os.Stdin, os.Stdout, os.Stderr))
	if strings.HasPrefix(filepath.Base(os.Args[0]), "kubectl-") {
		root.Annotations = map[string]string{cobra.CommandDisplayNameAnnotation: "kubectl dormouse"}
	}
	err := root.ExecuteContext(ctx)
	if status, ok := errors.AsType[exitStatus](err); ok {
		return int(status)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", explain(err))
		return 1
	}
	return 0
}

// Commands returns the tree of commands, to be described and not run.
func Commands() *cobra.Command { return newRoot(newSession(nil, io.Discard, io.Discard)) }

func newRoot(s *session) *cobra.Command {
	root := &cobra.Command{
		Use:           "dormouse",
		Short:         "Development and test environments that sleep when unused, and wake on the first connection",
		SilenceUsage:  true,
		SilenceErrors: true,
		PersistentPreRun: func(cmd *cobra.Command, _ []string) {
			if cmd.Annotations[serverAnnotation] != "" {
				logAsServer(s.err)
				return
			}
			// The libraries' logs would repeat, less clearly, the error that the command returns.
			log.SetLogger(logr.Discard())
			klog.SetLogger(logr.Discard())
		},
	}
	root.SetIn(s.in)
	root.SetOut(s.out)
	root.SetErr(s.err)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see: %s --help", err, cmd.CommandPath())
	})
	s.flags.AddFlags(root.PersistentFlags())
	// They are kubectl's, and would bury each command's own few.
	root.PersistentFlags().VisitAll(func(flag *pflag.Flag) {
		flag.Hidden = flag.Name != "namespace" && flag.Name != "kubeconfig" && flag.Name != "context"
	})

	for _, group := range []struct {
		title    string
		commands []*cobra.Command
	}{
		{"Look", []*cobra.Command{s.getCommand(), s.statusCommand(), s.logsCommand(), s.connectCommand(), s.consoleCommand()}},
		{"Power", []*cobra.Command{s.wakeCommand(), s.sleepCommand(), s.suspendCommand(), s.resumeCommand()}},
		{"Environments", []*cobra.Command{s.envCommand()}},
		{"Android", []*cobra.Command{s.androidCommand(), s.taskCommand()}},
		{"Machines", []*cobra.Command{s.vmCommand(), s.diskCommand(), s.fleetCommand()}},
		{"Clusters", []*cobra.Command{s.devenvCommand()}},
		{"Flows", []*cobra.Command{s.flowCommand()}},
		{"Manifests", []*cobra.Command{s.adoptCommand(), s.importCommand(), s.validateCommand()}},
		{"Set up", append(append([]*cobra.Command{s.demoCommand()}, s.localCommands()...), s.installCommand(), s.uninstallCommand(), s.doctorCommand(), s.imageCommand())},
		{"Servers", append(s.hostCommands(), s.controllerCommand(), s.gatewayCommand(), s.moduleCommand(), s.flowStoreCommand(), s.flowScriptCommand(), s.bypassCommand(), s.removeFinalizersCommand(), s.helloCommand(), idleCommand())},
	} {
		root.AddGroup(&cobra.Group{ID: group.title, Title: group.title + ":"})
		for _, command := range group.commands {
			command.GroupID = group.title
			root.AddCommand(command)
		}
	}
	root.AddCommand(s.versionCommand(), s.inDeviceCommand(), inDevenvCommand())
	return root
}
