package devenvs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"time"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	clientauthv1 "k8s.io/client-go/pkg/apis/clientauthentication/v1"
	"k8s.io/client-go/rest"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/client/remote"
	"dormouse.dev/dormouse/internal/host/link"
	"dormouse.dev/dormouse/internal/power"
)

const (
	credentialVersion = "client.authentication.k8s.io/v1"
	// credentialLifetime is short, so that a long-running client calls the plugin again, which wakes the Devenv if it has
	// gone to sleep meanwhile.
	credentialLifetime = time.Minute
	wakeTimeout        = 15 * time.Minute
)

// credentialCommand is the exec credential plugin of a Devenv's kubeconfig, and wakes the Devenv. kubectl gives up on a
// TLS handshake after ten seconds, but it runs the plugin first and waits for that without a limit. Users' saved
// kubeconfigs contain these arguments, so they must stay compatible.
func credentialCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{Use: "credential NAME ADDRESS", Hidden: true}
	tunnelled := cmd.Flags().Bool("tunnel", false, "start dormouse connect at that address, unless it runs")
	return command.WithKind(s, cmd, 1, 2, func(ctx context.Context, c *command.Cluster, env *v1alpha1.Devenv, args []string) error {
		cluster, _, err := storedKubeconfig(ctx, s, c, env, v1alpha1.KubeconfigKey)
		// Report both errors, since a suspension may be the reason why there is no kubeconfig.
		stoppedErr := remote.CheckNotStopped(env)
		if err := errors.Join(stoppedErr, err); err != nil {
			return err
		}
		if !env.Status.State.Serves() {
			fmt.Fprintf(s.Err, "waking %s...\n", power.NameOf(env))
		}
		if err := wakeAndWait(ctx, s, c, env, args[len(args)-1], cluster.CertificateAuthorityData, *tunnelled); err != nil {
			return err
		}
		// Read the kubeconfig again, because the wake may have renewed the client certificate.
		_, user, err := storedKubeconfig(ctx, s, c, env, v1alpha1.KubeconfigKey)
		if err != nil {
			return err
		}
		return json.NewEncoder(s.Out).Encode(clientauthv1.ExecCredential{
			TypeMeta: metav1.TypeMeta{APIVersion: credentialVersion, Kind: "ExecCredential"},
			Status: &clientauthv1.ExecCredentialStatus{
				ClientCertificateData: string(user.ClientCertificateData),
				ClientKeyData:         string(user.ClientKeyData),
				ExpirationTimestamp:   new(metav1.NewTime(time.Now().Add(credentialLifetime))),
			},
		})
	})
}

// wakeAndWait requests /livez from the Devenv's API server, which wakes it, and waits for the response. If tunnelled is set
// and nothing listens at address, it starts dormouse connect there.
func wakeAndWait(
	ctx context.Context,
	s *command.Session,
	c *command.Cluster,
	env *v1alpha1.Devenv,
	address string,
	authority []byte,
	tunnelled bool,
) error {
	secure, err := rest.TLSConfigFor(&rest.Config{TLSClientConfig: rest.TLSClientConfig{ServerName: link.ServerName, CAData: authority}})
	if err != nil {
		return err
	}
	httpClient := &http.Client{
		Transport: &http.Transport{
			TLSClientConfig:   secure,
			DisableKeepAlives: true,
			DialContext:       (&net.Dialer{Timeout: 10 * time.Second}).DialContext,
		},
	}
	ctx, cancel := context.WithTimeout(ctx, wakeTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "https://"+address+"/livez", nil)
	if err != nil {
		return err
	}
	started := false
	for tries := 1; ; tries++ {
		response, err := httpClient.Do(request)
		if err == nil {
			return response.Body.Close()
		}
		dial, isNetwork := errors.AsType[*net.OpError](err)
		if !tunnelled || !isNetwork || dial.Op != "dial" || tries > 400 {
			if now, reloadErr := c.Reload(ctx, env); reloadErr == nil && !now.GetPowerStatus().State.Serves() {
				return errors.New(power.Summary(now))
			}
			return fmt.Errorf("%w; if something else has that port, make the kubeconfig again with --local-port or --address", err)
		}
		if !started {
			if err := connectInBackground(ctx, s, c, env, address); err != nil {
				return err
			}
			started = true
		}
		time.Sleep(remote.PollInterval / 2)
	}
}

func connectInBackground(ctx context.Context, s *command.Session, c *command.Cluster, env *v1alpha1.Devenv, address string) error {
	// Check the user's permissions first, because errors from the background process are not shown.
	if _, err := c.DialerFor(ctx, env); err != nil {
		return err
	}
	_, port, _ := net.SplitHostPort(address)
	mapping := fmt.Sprint(port, ":", apiServicePort)
	self, err := s.SelfWithSameCluster("connect", "-n", env.Namespace, power.NameOf(env), mapping, "--exit-when-idle=10m")
	if err != nil {
		return err
	}
	connect := exec.CommandContext(context.WithoutCancel(ctx), self.Command, self.Args...)
	connect.Env = append(os.Environ(), self.Env[0].Name+"="+self.Env[0].Value)
	connect.SysProcAttr = detached()
	return connect.Start()
}
