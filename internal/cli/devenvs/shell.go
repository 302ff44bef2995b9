package devenvs

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/client-go/tools/clientcmd"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/power"
)

func devenvShellCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "shell NAME [-- COMMAND...]",
		Short:   "Open a shell, or run one command, in which kubectl and helm use that cluster",
		Example: "  dormouse devenv shell mine -- kubectl get nodes",
	}
	return command.WithKind(s, cmd, 1, -1, func(ctx context.Context, c *command.Cluster, env *v1alpha1.Devenv, args []string) error {
		argv := args[1:]
		if len(argv) == 0 {
			argv = []string{cmp.Or(os.Getenv("SHELL"), defaultShell())}
			fmt.Fprintf(s.Err, "KUBECONFIG is now that of %s; exit to leave\n", power.NameOf(env))
		}
		// Ignore cancellation, because Ctrl-C is meant for the program that runs in the shell.
		return RunInDevenv(context.WithoutCancel(ctx), s, c, env, argv...)
	})
}

func defaultShell() string {
	if runtime.GOOS == "windows" {
		return "cmd"
	}
	return "sh"
}

// RunInDevenv runs a program with KUBECONFIG set to a temporary kubeconfig for env. A hosted Devenv is reached through
// a tunnel that lasts until the program exits.
func RunInDevenv(ctx context.Context, s *command.Session, c *command.Cluster, env *v1alpha1.Devenv, argv ...string) error {
	run := func(address string) error {
		text, err := kubeconfigFor(ctx, s, c, env, v1alpha1.KubeconfigKey, address, false)
		if err != nil {
			return err
		}
		folder, err := os.MkdirTemp("", "dormouse-shell-")
		if err != nil {
			return err
		}
		defer os.RemoveAll(folder)
		file := filepath.Join(folder, "kubeconfig")
		program := exec.CommandContext(ctx, argv[0], argv[1:]...)
		// The address differs on every run, so keep kubectl's cache for it in the temporary folder.
		program.Env = append(
			os.Environ(),
			clientcmd.RecommendedConfigPathEnvVar+"="+file,
			"KUBECACHEDIR="+folder,
			"DORMOUSE_DEVENV="+env.Name,
		)
		program.Stdin = s.In
		program.Stdout = s.Out
		program.Stderr = s.Err
		program.WaitDelay = time.Second
		if err := os.WriteFile(file, text, 0o600); err != nil {
			return err
		}
		return program.Run()
	}
	if env.Spec.Provider != v1alpha1.ProviderHosted {
		return command.PassStatus(run(""))
	}
	return command.WithLocalPort(ctx, c, env, apiServicePort, run)
}
