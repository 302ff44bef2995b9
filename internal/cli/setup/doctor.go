package setup

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"k8s.io/client-go/discovery"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/cli/doctor"
	"dormouse.dev/dormouse/internal/cli/install"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// DoctorCommand returns "dormouse doctor".
func DoctorCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "doctor [cluster|host]",
		Short: "Check the cluster and this machine, and say what to fix",
		Long: "Check the cluster and this machine, and say what to fix. It changes nothing, and exits with 1 after a failure.\n" +
			"It looks at the objects of every namespace, unless -n names one.",
		ValidArgs: []string{"cluster", "host"},
		Args:      cobra.MatchAll(command.Arguments(0, 1), cobra.OnlyValidArgs),
	}
	output := command.FormatFlag(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var findings []doctor.Finding
		if !slices.Contains(args, "host") {
			findings = examineCluster(cmd.Context(), s)
		}
		if !slices.Contains(args, "cluster") {
			findings = append(findings, doctor.Host()...)
		}
		if *output != "" {
			err = output.Print(s.Out, map[string][]doctor.Finding{"findings": findings})
		} else {
			printFindings(s, findings)
		}
		if err == nil && slices.ContainsFunc(findings, func(found doctor.Finding) bool { return found.Verdict == doctor.Failure }) {
			return command.ExitStatus(1)
		}
		return err
	}
	return cmd
}

func examineCluster(ctx context.Context, s *command.Session) []doctor.Finding {
	if *s.Flags.Timeout == "0" {
		*s.Flags.Timeout = "30s"
	}
	c, err := s.Connect()
	if err != nil {
		return []doctor.Finding{doctor.NoCluster(err)}
	}
	server, err := discovery.NewDiscoveryClientForConfig(c.Config)
	if err != nil {
		return []doctor.Finding{doctor.NoCluster(err)}
	}
	examined := doctor.Cluster{
		Client:    c.Client,
		Config:    c.Config,
		Server:    server,
		Namespace: install.DefaultNamespace,
		Scope:     client.InNamespace(*s.Flags.Namespace),
	}
	if controller := command.FindController(ctx, c); controller != nil {
		examined.Namespace = controller.Namespace
	}
	return examined.Examine(ctx)
}

func printFindings(s *command.Session, findings []doctor.Finding) {
	const row = "%-9s%-12s%s\n"
	for _, found := range findings {
		fmt.Fprintf(s.Out, row, found.Verdict, found.Check, health.Plain(found.Message))
		if found.Remedy != "" {
			fmt.Fprintf(s.Out, row, "", "", health.Plain(found.Remedy))
		}
	}
}
