package machines

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/crypto/ssh"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
)

func createCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:     "create NAME",
		Short:   "Make a virtual machine that hibernates when it is not used",
		Example: "  dormouse vm create ci-run --image host:tiny --type small --ssh-key ~/.ssh/id_ed25519.pub --ttl 2h",
	}
	var spec v1alpha1.InstanceSpec
	cmd.Flags().StringVar(&spec.Image, "image", "", "the image that it boots")
	cmd.Flags().StringVar((*string)(&spec.InstanceTypeRef.Name), "type", "", "its InstanceType")
	cmd.Flags().StringVar((*string)(&spec.TTL), "ttl", "", "delete it after this long, such as 2h or 3d (default: never)")
	keyFiles := cmd.Flags().StringArray("ssh-key", nil, "a file with a public key that may log in")
	after := cmd.Flags().String("after", "30m", "how long it may go unused before it sleeps, or never")
	timeout := command.WaitFlags(cmd)
	_ = cmd.MarkFlagRequired("image")
	_ = cmd.MarkFlagRequired("type")
	return s.WithCluster(cmd, 1, func(ctx context.Context, c *command.Cluster, args []string) error {
		for _, path := range *keyFiles {
			key, err := readPublicKey(path)
			if err != nil {
				return err
			}
			spec.SSHKeys = append(spec.SSHKeys, key)
		}
		spec.Sleep = &v1alpha1.SleepSpec{After: v1alpha1.Duration(*after)}
		instance := &v1alpha1.Instance{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: args[0]}, Spec: spec}
		if err := c.Create(ctx, instance); err != nil {
			return err
		}
		return s.AwaitReady(ctx, c, instance, timeout())
	})
}

// readPublicKey parses the file, so that a private key can never reach the Instance's spec.
func readPublicKey(path string) (string, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return "", err
	}
	key, _, _, _, err := ssh.ParseAuthorizedKey(content)
	if err != nil {
		return "", fmt.Errorf("--ssh-key: %s has no public key; give the file whose name ends in .pub", path)
	}
	return strings.TrimSpace(string(ssh.MarshalAuthorizedKey(key))), nil
}
