package cli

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
	"dormouse.dev/dormouse/internal/power"
)

const sshPort = 22

func (s *session) vmCommand() *cobra.Command {
	cmd := groupCommand("vm", "Log in to virtual machines, and restart them")
	cmd.AddCommand(s.sshCommand(), s.consoleCommand(), s.restartCommand())
	return cmd
}

func (s *session) sshCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "ssh [USER@]NAME [-- ARGUMENT...]", Short: "Run your own ssh against a machine, and wake it",
		Example: "  dormouse vm ssh root@build\n  dormouse vm ssh debian@build -- -i ~/.ssh/work uptime",
	}
	port := cmd.Flags().Int32P("port", "p", sshPort, "the guest's port")
	return kindCommand(s, cmd, -1, func(ctx context.Context, c *cluster, instance *v1alpha1.Instance, args []string) error {
		ssh, err := exec.LookPath("ssh")
		if err != nil {
			return errors.New("ssh is not on your PATH; install OpenSSH's client, as with: apt install openssh-client")
		}
		if at := strings.LastIndex(args[0], "@"); at >= 0 {
			args = append([]string{"", "-l", args[0][:at]}, args[1:]...)
		}
		return s.runSSH(ctx, c, instance, *port, exec.CommandContext(ctx, ssh), args[1:]...)
	})
}

func (s *session) runSSH(ctx context.Context, c *cluster, instance *v1alpha1.Instance, port int32, ssh *exec.Cmd, args ...string) error {
	return s.withLocalPort(ctx, c, instance, port, func(address string) error {
		host, local, _ := net.SplitHostPort(address)
		// The local port is new each time, and a new Instance of the same name has a new key.
		alias := fmt.Sprintf("HostKeyAlias=%s.%s.%.8s.dormouse", instance.Name, instance.Namespace, instance.UID)
		ssh.Args = append(append(ssh.Args, "-o", alias, "-p", local, host), args...)
		ssh.Stdin, ssh.Stdout, ssh.Stderr, ssh.WaitDelay = s.in, s.out, s.err, time.Second
		return ssh.Run()
	})
}

func (s *session) restartCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "restart NAME", Short: "Shut a machine's guest down, and boot it again from its disks"}
	waits := cmd.Flags().Bool("wait", true, "wait until it has been booted")
	timeout := cmd.Flags().Duration("timeout", 5*time.Minute, "how long to wait")
	return kindCommand(s, cmd, 1, func(ctx context.Context, c *cluster, instance *v1alpha1.Instance, _ []string) error {
		if err := checkNotStopped(instance); err != nil {
			return err
		}
		token := time.Now().UTC().Format(time.RFC3339Nano)
		if err := c.Patch(ctx, instance, client.RawPatch(types.MergePatchType, fmt.Appendf(nil, `{"metadata":{"annotations":{%q:%q}}}`, v1alpha1.AnnotationRestart, token))); err != nil {
			return err
		}
		if !*waits {
			fmt.Fprintln(s.out, nameOf(instance)+": restart requested; if it sleeps, that follows its next wake")
			return nil
		}
		defer s.keepAwake(ctx, c, instance, "restart")()
		restarted, err := s.awaitTarget(ctx, c, instance, *timeout, func(target v1alpha1.Sleeper) (bool, error) {
			host := target.(*v1alpha1.Instance).Status.Host
			done, err := running(target)
			return done && host != nil && host.BootToken == token, err
		})
		if err == nil {
			fmt.Fprintln(s.out, nameOf(restarted), "restarted")
		}
		return err
	})
}

// keepAwake holds target awake until release is called, for a use that the gateway does not see. If this program is killed, the hold runs out.
func (s *session) keepAwake(ctx context.Context, c *cluster, target v1alpha1.Sleeper, reason string) (release func()) {
	const length = time.Minute
	if target.GetPowerSpec().Sleep == nil {
		return func() {}
	}
	actor := fmt.Sprintf("%s/%x", reason, time.Now().UnixMilli())
	hold := func(ctx context.Context, keep bool) error {
		_, err := c.editStatus(ctx, target, func(target v1alpha1.Sleeper, now time.Time) error {
			status := target.GetPowerStatus()
			// A hold would outrank a suspension that has come since.
			if status.Woken = power.Release(status.Woken, actor); keep && checkNotStopped(target) == nil {
				status.Woken = power.Hold(status.Woken, v1alpha1.Override{Actor: actor, Reason: reason, Until: power.Until(now, length)})
			}
			return nil
		})
		return err
	}
	if err := hold(ctx, true); err != nil {
		fmt.Fprintf(s.err, "%s cannot be woken or kept awake for this: %v\n", nameOf(target), err)
		return func() {}
	}
	ended, released := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(released)
		for {
			select {
			case <-time.After(length / 3):
				_ = hold(ctx, true)
			case <-ended:
				ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
				_ = hold(ctx, false)
				cancel()
				return
			}
		}
	}()
	return func() {
		close(ended)
		<-released
	}
}
