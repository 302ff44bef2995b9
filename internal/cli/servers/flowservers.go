package servers

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/flow/module"
	"dormouse.dev/dormouse/internal/flow/names"
	"dormouse.dev/dormouse/internal/flow/script"
	"dormouse.dev/dormouse/internal/flow/standard"
	"dormouse.dev/dormouse/internal/flow/store"
	"dormouse.dev/dormouse/internal/version"
)

func moduleCommand(s *command.Session) *cobra.Command {
	var options module.Options
	cmd := serverCommand(s, "module", "Run a replica of the standard flow module (the controller does this)",
		func(ctx context.Context, c *command.Cluster, _ string) error {
			options.Namespace = c.Namespace
			options.Version = version.String()
			options.Components = standard.Catalog().Components
			return module.Run(ctx, c.Config, options)
		})
	options.AddFlags(cmd.Flags())
	return cmd
}

func flowStoreCommand(s *command.Session) *cobra.Command {
	server := store.Server{Port: names.StorePort}
	cmd := serverCommand(s, "flow-store", "Run the store of a namespace's durable flows (the controller does this)",
		func(ctx context.Context, c *command.Cluster, _ string) (err error) {
			if server.Dir == "" {
				return errors.New("--dir is required")
			}
			server.Identity, err = module.LoadIdentity(ctx, c, c.Namespace)
			if err != nil {
				return err
			}
			return server.Run(ctx)
		})
	cmd.Flags().StringVar(&server.Dir, "dir", "", "the folder to keep steps in")
	cmd.Flags().StringVar(&server.Host, "address", "", "listen on this address only")
	return cmd
}

func flowScriptCommand(s *command.Session) *cobra.Command {
	return &cobra.Command{
		Use:    script.WorkerCommand,
		Hidden: true,
		RunE:   func(*cobra.Command, []string) error { return script.Work(s.In, s.Out) },
	}
}
