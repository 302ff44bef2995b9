package servers

import (
	"context"
	"os"
	"time"

	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/cli/console"
	"dormouse.dev/dormouse/internal/pki"
)

// clientSecretVariable has the secret, since others can read a process's arguments.
const clientSecretVariable = "DORMOUSE_OIDC_CLIENT_SECRET"

func consoleCommand(s *command.Session) *cobra.Command {
	var options console.SharedOptions
	cmd := serverCommand(s, "shared-console", "Run a replica of the shared console (the chart does this)",
		func(ctx context.Context, c *command.Cluster, namespace string) error {
			pki.TrustPublicRoots()
			options.Namespace = namespace
			options.ClientSecret = os.Getenv(clientSecretVariable)
			return console.RunShared(ctx, c.Config, options)
		})
	flags := cmd.Flags()
	flags.StringVar(&options.Address, "address", ":8080", "where to listen")
	flags.StringVar(&options.URL, "url", "", "the console's address, as browsers know it")
	flags.StringVar(&options.Issuer, "oidc-issuer", "", "the identity provider")
	flags.StringVar(&options.ClientID, "oidc-client-id", "", "the console's client there; its secret is in $"+clientSecretVariable)
	flags.StringVar(&options.CertificateAuthority, "oidc-certificate-authority", "", "the provider's, in PEM (default: the public ones)")
	flags.StringSliceVar(&options.Scopes, "oidc-scopes", []string{"email", "profile", "groups"}, "the scopes besides openid")
	flags.StringVar(&options.UsernameClaim, "oidc-username-claim", "email", "the claim that has a person's name")
	flags.StringVar(&options.GroupsClaim, "oidc-groups-claim", "groups", "the claim that has their groups")
	flags.StringVar(&options.Prefix, "oidc-prefix", "oidc:", "what is put before both in the cluster")
	flags.DurationVar(&options.SessionLength, "session-length", 8*time.Hour, "how long a sign-in holds")
	return cmd
}
