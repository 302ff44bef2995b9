package demo

import (
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/examples"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/cli/machines"
	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/packaging/programs"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/shell"
)

const (
	// exampleKey is the placeholder for an SSH public key in the example manifest.
	exampleKey = "ssh-ed25519 AAAA... you@example.com"
	// startCounter starts a shell loop in the guest, and checkCounter shows that the same process is still running.
	startCounter = `setsid sh -c 'n=0; while sleep 1; do echo $((n+=1)) > /run/count; done' </dev/null >/dev/null 2>&1 & ` +
		`echo "started a counter, pid $!"`
	checkCounter = `set -e; pid=$(ps -o pid,args | awk '/[n]=0; while/ {print $1; exit}'); kill -0 "$pid"; ` +
		`echo "pid $pid is still counting, now at $(cat /run/count)"`
)

// showHibernation logs in with the real ssh, starts a program, and shows that it is still running after the guest has
// hibernated and woken.
func showHibernation(ctx context.Context, s *command.Session, dir state.Dir) (next string, err error) {
	c, err := s.Connect()
	if err != nil {
		return "", err
	}
	tools, err := programs.Ensure(ctx, s.Err, programs.SSH, programs.SSHKeygen)
	if err != nil {
		return "", err
	}
	key := dir.Path("demo-key")
	knownHosts := dir.Path("demo-known-hosts")
	if _, err := os.Stat(key); err != nil {
		output, err := tools.Command(ctx, programs.SSHKeygen, "-q", "-t", "ed25519", "-N", "", "-C", "demo", "-f", key).CombinedOutput()
		if err != nil {
			return "", fmt.Errorf("making a key: %w: %s", err, output)
		}
	}
	public, err := os.ReadFile(key + ".pub")
	if err != nil {
		return "", err
	}
	example := strings.NewReplacer(exampleKey, strings.TrimSpace(string(public)), "after: 30m", "after: 5s").Replace(examples.Machine)
	if err := applyExample(ctx, c, example); err != nil {
		return "", err
	}
	machine := &v1alpha1.Instance{}
	if err := c.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: "box"}, machine); err != nil {
		return "", err
	}
	ssh := func(what, line string) error {
		var output strings.Builder
		started := time.Now()
		quiet := &command.Session{Out: &output, Err: s.Err}
		err := machines.RunSSH(ctx, quiet, c, machine, machines.SSHPort, tools.Command(ctx, programs.SSH),
			"-F", "none",
			"-i", key,
			"-l", "root",
			"-o", "BatchMode=yes",
			"-o", "StrictHostKeyChecking=accept-new",
			"-o", "LogLevel=ERROR",
			"-o", "StrictHostKeyChecking=accept-new",
			"-o", "UserKnownHostsFile="+knownHosts,
			line,
		)
		if err != nil {
			return err
		}
		fmt.Fprintf(
			s.Out,
			"ssh box ... %s (%s%s)\n",
			strings.TrimSpace(output.String()),
			what,
			time.Since(started).Round(10*time.Millisecond),
		)
		return nil
	}
	if err := ssh("booted and answered in ", startCounter); err != nil {
		return "", err
	}
	asleep, err := awaitState(ctx, c, machine, v1alpha1.StateAsleep)
	if err != nil {
		return "", err
	}
	fmt.Fprintf(s.Out, "%s   Asleep    %s, no process\n", power.NameOf(machine), asleep.Why)
	if err := ssh("woke it and answered in ", checkCounter); err != nil {
		return "", err
	}
	return fmt.Sprintf("dormouse get\n  dormouse vm ssh root@box -- -i %s\n  dormouse vm console box\n  dormouse logs box",
		shell.Quote(key)), state.GiveToUser(key)
}
