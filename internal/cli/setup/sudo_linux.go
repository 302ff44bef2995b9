package setup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/localcluster"
	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/packaging/programs"
)

var errNeedsRoot = errors.New("a node needs root, and sudo is missing or said no\n" +
	"run this as root; or run dormouse up --control-plane-only, which runs no pods; or " + useAnyCluster)

// PrepareThenSudo installs the local cluster's programs as the current user, so that root does not own the cache. It
// then runs this command again under sudo, with more arguments.
func PrepareThenSudo(ctx context.Context, s *command.Session, options localcluster.Options, more ...string) error {
	if _, err := exec.LookPath("sudo"); err != nil {
		return errNeedsRoot
	}
	if _, err := localcluster.Prepare(ctx, options); err != nil {
		return err
	}
	return sudo(ctx, s, append(more, "--dir="+string(options.Dir))...)
}

// sudo runs this command again as root, with more arguments.
func sudo(ctx context.Context, s *command.Session, more ...string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	cache, err := programs.CacheDir()
	if err != nil {
		return err
	}
	fmt.Fprintln(s.Err, "a node needs root, so asking sudo")
	run := func(args ...string) error {
		cmd := exec.CommandContext(ctx, "sudo", args...)
		cmd.Stdin = s.In
		cmd.Stdout = s.Out
		cmd.Stderr = s.Err
		cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
		return cmd.Run()
	}
	if run("true") != nil {
		return errNeedsRoot
	}
	// sudo clears the environment, so pass on the variables that say where files are and how images are pulled.
	argv := []string{"env", programs.CacheVariable + "=" + cache}
	if standard, err := state.Resolve(""); err == nil {
		argv = append(argv, state.DirVariable+"="+string(standard))
	}
	for _, name := range []string{"PATH", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "http_proxy", "https_proxy", "no_proxy"} {
		if value, ok := os.LookupEnv(name); ok {
			argv = append(argv, name+"="+value)
		}
	}
	return command.PassStatus(run(slices.Concat(argv, []string{self}, os.Args[1:], more)...))
}
