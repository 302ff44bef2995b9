package machines

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os/exec"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/client/remote"
	"dormouse.dev/dormouse/internal/power"
)

// SSHPort is the guest's port that "dormouse vm ssh" connects to by default.
const SSHPort = 22

// VMCommand returns "dormouse vm" and its subcommands.
func VMCommand(s *command.Session) *cobra.Command {
	cmd := command.Group("vm", "Make virtual machines, log in to them, and restart them")
	cmd.AddCommand(createCommand(s), sshCommand(s), serialCommand(s), restartCommand(s))
	return cmd
}

func sshCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use: "ssh [USER@]NAME [-- ARGUMENT...]", Short: "Run your own ssh against a machine, and wake it",
		Example: "  dormouse vm ssh root@build\n  dormouse vm ssh debian@build -- -i ~/.ssh/work uptime",
	}
	port := cmd.Flags().Int32P("port", "p", SSHPort, "the guest's port")
	return command.WithKind(s, cmd, -1, func(ctx context.Context, c *command.Cluster, instance *v1alpha1.Instance, args []string) error {
		ssh, err := exec.LookPath("ssh")
		if err != nil {
			return errors.New("ssh is not on your PATH; install OpenSSH's client, as with: apt install openssh-client")
		}
		if at := strings.LastIndex(args[0], "@"); at >= 0 {
			args = append([]string{"", "-l", args[0][:at]}, args[1:]...)
		}
		return RunSSH(ctx, s, c, instance, *port, exec.CommandContext(ctx, ssh), args[1:]...)
	})
}

// RunSSH runs the given ssh command against a port of instance, through a tunnel that lasts until ssh exits. args are
// passed after the host name.
func RunSSH(
	ctx context.Context,
	s *command.Session,
	c *command.Cluster,
	instance *v1alpha1.Instance,
	port int32,
	ssh *exec.Cmd,
	args ...string,
) error {
	return command.WithLocalPort(ctx, c, instance, port, func(address string) error {
		host, local, _ := net.SplitHostPort(address)
		// Identify the host key by an alias, because the local port differs on every run. The alias includes the ID,
		// because a recreated Instance has a new key.
		alias := fmt.Sprintf("HostKeyAlias=%s.%s.%.8s.dormouse", instance.Name, instance.Namespace, instance.Status.ID)
		ssh.Args = append(append(ssh.Args, "-o", alias, "-p", local, host), args...)
		ssh.Stdin = s.In
		ssh.Stdout = s.Out
		ssh.Stderr = s.Err
		ssh.WaitDelay = time.Second
		return ssh.Run()
	})
}

func restartCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{Use: "restart NAME", Short: "Shut a machine's guest down, and boot it again from its disks"}
	waits := cmd.Flags().Bool("wait", true, "wait until it has been booted")
	timeout := cmd.Flags().Duration("timeout", 5*time.Minute, "how long to wait")
	return command.WithKind(s, cmd, 1, func(ctx context.Context, c *command.Cluster, instance *v1alpha1.Instance, _ []string) error {
		if err := remote.CheckNotStopped(instance); err != nil {
			return err
		}
		token := time.Now().UTC().Format(time.RFC3339Nano)
		patch := fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, v1alpha1.AnnotationRestart, token)
		if err := c.Patch(ctx, instance, client.RawPatch(types.MergePatchType, patch)); err != nil {
			return err
		}
		if !*waits {
			fmt.Fprintln(s.Out, power.NameOf(instance)+": restart requested; if it sleeps, that follows its next wake")
			return nil
		}
		release := c.KeepAwake(ctx, instance, "restart")
		defer release()
		restarted, err := s.AwaitTarget(ctx, c, instance, *timeout, func(target v1alpha1.Sleepable) (bool, error) {
			host := target.(*v1alpha1.Instance).Status.Host
			done, err := power.Running(target)
			return done && host != nil && host.BootToken == token, err
		})
		if err == nil {
			fmt.Fprintln(s.Out, power.NameOf(restarted), "restarted")
		}
		return err
	})
}
