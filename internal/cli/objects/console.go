package objects

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/cli/browser"
	"github.com/spf13/cobra"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/cli/console"
	"dormouse.dev/dormouse/internal/cli/devenvs"
	"dormouse.dev/dormouse/internal/client/remote"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// ConsoleCommand returns "dormouse console".
func ConsoleCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use: "console", Short: "Open the web UI, which acts with your own kubeconfig",
		Long: "Open the web UI, which acts with your own kubeconfig.\n\n" +
			"It listens on 127.0.0.1 until interrupted. The address that it prints holds a token, so keep it to yourself.",
		Example: "  dormouse console\n  dormouse console -n shop --also-namespace qa,staging",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return fmt.Errorf(
					"console opens the web UI, and takes no arguments; for a machine's serial line, run: dormouse vm console %s",
					health.Plain(args[0]))
			}
			return nil
		},
	}
	port := cmd.Flags().Uint16("port", 0, "listen on this port (default: any free one)")
	opens := cmd.Flags().Bool("open", true, "open it in your browser")
	more := cmd.Flags().StringSlice("also-namespace", nil, "watch these namespaces too, if you may not watch the whole cluster")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		c, err := s.Connect()
		if err != nil {
			return err
		}
		api, err := client.NewWithWatch(c.Config, client.Options{Scheme: c.Scheme(), Mapper: c.RESTMapper()})
		if err != nil {
			return err
		}
		kubeconfig, _ := s.Flags.ToRawKubeConfigLoader().RawConfig()
		server, err := console.Listen(cmd.Context(), *port, console.Options{
			Cluster:    &remote.Cluster{Client: client.WithFieldOwner(api, "dormouse-console"), Config: c.Config, Progress: io.Discard},
			Watcher:    api,
			Context:    cmp.Or(*s.Flags.Context, kubeconfig.CurrentContext, c.Config.Host),
			Namespaces: append([]string{c.Namespace}, *more...),
			Filter:     *s.Flags.Namespace,
			Kubeconfig: func(ctx context.Context, env *v1alpha1.Devenv) ([]byte, error) {
				return devenvs.PersistentKubeconfig(ctx, s, c, env, v1alpha1.KubeconfigKey, "", 0)
			},
		})
		if err != nil {
			return err
		}
		fmt.Fprintln(s.Out, server.URL())
		fmt.Fprintln(s.Err, "the console is at that address, which acts as you; Ctrl-C ends it")
		if *opens {
			go openBrowser(s, server.LaunchURL())
		}
		return server.Serve(cmd.Context())
	}
	return cmd
}

func openBrowser(s *command.Session, url string) {
	browser.Stdout = io.Discard
	browser.Stderr = io.Discard
	if err := browser.OpenURL(url); err != nil {
		fmt.Fprintln(s.Err, "no browser could be started, so open the address yourself")
	}
}
