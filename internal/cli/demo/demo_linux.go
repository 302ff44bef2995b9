package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/cli/objects"
	"dormouse.dev/dormouse/internal/cli/setup"
	"dormouse.dev/dormouse/internal/localcluster"
	"dormouse.dev/dormouse/internal/localcluster/controlplane"
	"dormouse.dev/dormouse/internal/localcluster/state"
	"dormouse.dev/dormouse/internal/netutil/browser"
	"dormouse.dev/dormouse/internal/netutil/pipe"
)

const demoTimeout = 3 * time.Minute

// Command returns "dormouse demo".
func Command(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "demo [doze|namespace|vm|devenv|preview]",
		Short: "Start a local cluster, and watch something fall asleep and wake",
		Long: "Start a local cluster, install Dormouse, and watch an application, a whole namespace, a virtual machine, " +
			"a cluster or a pull request's environment fall asleep and wake.\n" +
			"With doze, watch a Java service doze and answer in milliseconds. That adds a swap file to this machine while it runs.\n\n" +
			"Unless --keep or --dir is given, the cluster lives in a scratch folder that is then removed.",
		Args:      cobra.MatchAll(command.Arguments(0, 1), cobra.OnlyValidArgs),
		ValidArgs: []string{"doze", "namespace", "vm", "devenv", "preview"},
	}
	keep := cmd.Flags().Bool("keep", false, "leave it all running")
	scratch := cmd.Flags().Bool("scratch", false, "remove --dir afterwards")
	_ = cmd.Flags().MarkHidden("scratch")
	return setup.WithDir(cmd, func(ctx context.Context, dir state.Dir, args []string) (err error) {
		var passOn []string
		if !*keep && !cmd.Flags().Changed("dir") {
			// Avoid /tmp, which may be small, in memory, or mounted noexec.
			path, err := os.MkdirTemp("/var/tmp", "dormouse-demo-")
			if err != nil {
				return err
			}
			defer os.RemoveAll(path)
			dir = state.Dir(path)
			passOn = []string{"--scratch"}
		}
		options := localcluster.Options{Dir: dir, Tied: !*keep, Progress: s.Err}
		if slices.Contains(args, "doze") {
			options.Swap = dozeSwap
		}
		ingressPort, err := controlplane.FreePort(8080)
		if err != nil {
			return err
		}
		options.Reshape = func(shape *state.Shape) {
			// No demo needs the outside, and nobody else will use a scratch cluster.
			shape.Offline = shape.Offline || passOn != nil || *scratch
			if slices.Contains(args, "namespace") {
				shape.IngressPort = cmp.Or(shape.IngressPort, ingressPort)
			}
		}
		if os.Geteuid() != 0 && !localcluster.HasNode(dir) {
			return setup.PrepareThenSudo(ctx, s, options, passOn...)
		}
		if *scratch && dir.Exists() {
			defer os.RemoveAll(string(dir))
		}
		// Only stop a cluster that the demo started.
		if !*keep && !localcluster.Running(dir) {
			defer func() {
				fmt.Fprintln(s.Err, "cleaning up")
				err = errors.Join(err, localcluster.Down(context.WithoutCancel(ctx), dir))
			}()
		}
		if err := setup.Up(ctx, s, options); err != nil {
			return err
		}
		demo := command.NewSession(s.In, s.Out, s.Err)
		*demo.Flags.KubeConfig = dir.Kubeconfig()
		scenario := map[string]struct {
			family string
			show   func(context.Context, *command.Session, state.Dir) (next string, err error)
		}{
			"":          {"applications", showApplication},
			"doze":      {"applications", showDoze},
			"namespace": {"applications", showNamespace},
			"vm":        {"machines", showHibernation},
			"devenv":    {"devenvs", showCluster},
			"preview":   {"environments", showPreview},
		}[strings.Join(args, "")]
		if err := setup.Install(ctx, demo, setup.Installation{Wait: true, Timeout: demoTimeout, OnlyFamily: scenario.family}); err != nil {
			return err
		}
		next, err := scenario.show(ctx, demo, dir)
		if err == nil && *keep {
			fmt.Fprintf(s.Out, "\nIt is all still running. Try:\n  %s\n  %s\n  dormouse down\n", setup.Exports(dir), next)
		}
		return err
	})
}

// forwardHTTP forwards a local port to port 8080 of target until ctx is done, and returns its URL.
func forwardHTTP(ctx context.Context, c *command.Cluster, target v1alpha1.Sleepable) (string, error) {
	to, err := c.DialerFor(ctx, target)
	if err != nil {
		return "", err
	}
	listener, port, err := objects.ListenFor(ctx, "127.0.0.1", "8080", to.Ports())
	if err != nil {
		return "", err
	}
	dial := func(ctx context.Context) (io.ReadWriteCloser, error) { return to.Dial(ctx, port) }
	// If forwarding fails, so do the demo's requests, which report it.
	go func() { _ = pipe.Forward(ctx, listener, dial) }()
	return "http://" + listener.Addr().String() + "/", nil
}

// timedGet makes one request on a connection of its own, with no retry, and fails unless it gets a 200.
func timedGet(ctx context.Context, url string) (time.Duration, error) {
	took, _, err := timedAnswer(ctx, url)
	return took, err
}

// timedAnswer is like timedGet, and also returns the body.
func timedAnswer(ctx context.Context, url string) (time.Duration, []byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return 0, nil, err
	}
	started := time.Now()
	visitor := browser.Client()
	visitor.Timeout = demoTimeout
	response, err := visitor.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return 0, nil, fmt.Errorf("GET %s: %s", url, response.Status)
	}
	body, err := io.ReadAll(response.Body)
	return time.Since(started), body, err
}
