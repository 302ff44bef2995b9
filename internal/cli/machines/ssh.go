package machines

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/shell"
)

// SSHPort is the guest's port that "dormouse vm ssh" connects to by default.
const SSHPort = 22

// withSSH is command.WithKind for a command whose first argument is [USER@]NAME. It gives run the arguments for ssh, which name the
// user if that is known.
func withSSH(s *command.Session, cmd *cobra.Command, run func(context.Context, guestSSH, []string) error) *cobra.Command {
	port := cmd.Flags().Int32P("port", "p", SSHPort, "the guest's port")
	return command.WithKind(s, cmd, 1, -1, func(ctx context.Context, c *command.Cluster, instance *v1alpha1.Instance, args []string) error {
		program, err := exec.LookPath("ssh")
		if err != nil {
			return errors.New("ssh is not on your PATH; install OpenSSH's client, as with: apt install openssh-client")
		}
		guest := guestSSH{program: program, cluster: c, instance: instance, port: *port}
		if at := strings.LastIndex(args[0], "@"); at >= 0 {
			guest.user = args[0][:at]
		} else if guest.user, err = guest.defaultUser(ctx, s.Err, args[1:]); err != nil {
			return err
		}
		return run(ctx, guest, args[1:])
	})
}

// guestSSH is the user's ssh, and the guest that it is to reach.
type guestSSH struct {
	program  string
	cluster  *command.Cluster
	instance *v1alpha1.Instance
	port     int32
	// user is empty if it is left to ssh.
	user string
}

func sshCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ssh [USER@]NAME [-- ARGUMENT...]",
		Short:   "Run your own ssh against a machine, and wake it; the user defaults to its image's",
		Example: "  dormouse vm ssh dev\n  dormouse vm ssh root@build -- -i ~/.ssh/work uptime\n  dormouse vm ssh dev -- -L 8080:localhost:80",
	}
	return withSSH(s, cmd, func(ctx context.Context, guest guestSSH, args []string) error {
		args = append(acceptNewKey(guest.settings(ctx, args...)), args...)
		if guest.user != "" {
			args = append([]string{"-l", guest.user}, args...)
		}
		return RunSSH(ctx, s, guest.cluster, guest.instance, guest.port, exec.CommandContext(ctx, guest.program), args...)
	})
}

// hostKeyAlias identifies a guest's host key, because the local port differs on every run. It includes the ID, because a recreated
// Instance has a new key.
func hostKeyAlias(instance *v1alpha1.Instance) string {
	return fmt.Sprintf("%s.%s.%.8s.dormouse", instance.Name, instance.Namespace, instance.Status.ID)
}

// acceptNewKey returns the option that accepts a host key which ssh has not seen before, since the cluster has vouched for the tunnel.
// It returns nothing if the user's arguments or ssh config have chosen how keys are checked.
func acceptNewKey(settings map[string][]string) []string {
	if chosen := settings["stricthostkeychecking"]; len(chosen) > 0 && chosen[0] != "ask" {
		return nil
	}
	return []string{"-o", "StrictHostKeyChecking=accept-new"}
}

// destination returns the arguments with which ssh reaches instance at a local address.
func destination(instance *v1alpha1.Instance, address string) []string {
	host, port, _ := net.SplitHostPort(address)
	return []string{"-o", "HostKeyAlias=" + hostKeyAlias(instance), "-p", port, host}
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
		ssh.Args = append(append(ssh.Args, destination(instance, address)...), args...)
		ssh.Stdin = s.In
		ssh.Stdout = s.Out
		ssh.Stderr = s.Err
		ssh.WaitDelay = time.Second
		return ssh.Run()
	})
}

func sshConfigCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ssh-config [USER@]NAME [-- ARGUMENT...]",
		Short:   "Print an entry for your ssh config, with which ssh, scp and editors wake a machine",
		Example: "  dormouse vm ssh-config dev >> ~/.ssh/config\n  scp notes.txt dev:",
	}
	return withSSH(s, cmd, func(_ context.Context, guest guestSSH, _ []string) error {
		instance := guest.instance
		self, err := s.SelfWithSameCluster("connect", "--stdio", "-n", instance.Namespace, power.NameOf(instance), fmt.Sprint(guest.port))
		if err != nil {
			return err
		}
		proxy := append([]string{self.Command}, self.Args...)
		// An editor starts ssh without the shell's KUBECONFIG. The flag takes just one file, and only Unix has env.
		if files := self.Env[0]; len(filepath.SplitList(files.Value)) == 1 || runtime.GOOS == "windows" {
			proxy = append(proxy, "--kubeconfig="+filepath.SplitList(files.Value)[0])
		} else {
			proxy = append([]string{"env", files.Name + "=" + files.Value}, proxy...)
		}
		for i, word := range proxy {
			proxy[i] = proxyWord(word)
		}
		fmt.Fprintf(s.Out, "\nHost %s %[1]s.%s\n", instance.Name, instance.Namespace)
		if guest.user != "" {
			fmt.Fprintf(s.Out, "  User %q\n", guest.user)
		}
		fmt.Fprintf(s.Out, "  HostKeyAlias %s\n  StrictHostKeyChecking accept-new\n  ProxyCommand %s\n",
			hostKeyAlias(instance), strings.Join(proxy, " "))
		return nil
	})
}

// proxyWord quotes one word of a ProxyCommand, in which ssh expands % before a shell reads it.
func proxyWord(word string) string {
	word = strings.ReplaceAll(word, "%", "%%")
	if os.PathSeparator == '\\' {
		return `"` + word + `"`
	}
	return shell.Quote(word)
}
