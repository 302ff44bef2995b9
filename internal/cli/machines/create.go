package machines

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/controller/controllerutil"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
)

const (
	ttlUsage = "delete it after this long, such as 2h or 3d (default: never)"
	// ordinaryMemory is what the cloud images of common distributions need to boot and to install a package.
	ordinaryMemory = 1 << 30
)

func createCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "create NAME",
		Short: "Make a virtual machine that hibernates when it is not used",
		Example: "  dormouse vm create dev --image registry.example.com/debian:13\n" +
			"  dormouse vm create dev --image https://example.com/debian.qcow2 --checksum 5f1c... --ttl 3d",
	}
	var spec v1alpha1.InstanceSpec
	diskSize := resource.QuantityValue{Quantity: resource.MustParse("10Gi")}
	flags := cmd.Flags()
	flags.StringVar(&spec.Image, "image", "", "the image that it boots: an OCI reference, a URL or host:NAME")
	flags.StringVar((*string)(&spec.InstanceTypeRef.Name), "type", "", "its InstanceType (default: the smallest that has 1Gi)")
	flags.StringVar((*string)(&spec.TTL), "ttl", "", ttlUsage)
	flags.Var(&diskSize, "disk-size", "the size of its root disk")
	checksum := flags.String("checksum", "", "the SHA-256 or SHA-512 of an image at a URL")
	fleet := flags.String("fleet", "", "its host (default: the one with the most free memory)")
	isUEFI := flags.Bool("uefi", false, "boot by UEFI, and not by BIOS")
	userData := flags.String("user-data", "", "a file with cloud-init's user data")
	keyFiles := flags.StringArray("ssh-key", nil, keysUsage)
	after := flags.String("after", "30m", "how long it may go unused before it sleeps, or never")
	timeout := command.WaitFlags(cmd)
	_ = cmd.MarkFlagRequired("image")
	return s.WithCluster(cmd, 1, func(ctx context.Context, c *command.Cluster, args []string) (err error) {
		if info, err := os.Stat(spec.Image); err == nil && info.Mode().IsRegular() {
			return fmt.Errorf("--image: a host cannot read your file %s; serve it at a URL, push it to a registry, "+
				"or have it put in the host's image folder and write host:NAME", spec.Image)
		}
		spec.ImageChecksum = checksumOf(*checksum)
		spec.RootDiskSize = diskSize.Quantity
		spec.Sleep = &v1alpha1.SleepSpec{After: v1alpha1.Duration(*after)}
		if *fleet != "" {
			spec.FleetRef = &v1alpha1.NameRef{Name: v1alpha1.ObjectName(*fleet)}
		}
		if *isUEFI {
			spec.Firmware = v1alpha1.FirmwareUEFI
		}
		spec.SSHKeys, err = publicKeys(ctx, *keyFiles)
		if err != nil {
			return err
		}
		if len(spec.SSHKeys) == 0 && *userData == "" {
			fmt.Fprintln(s.Err, "warning: you have no ssh key, so vm ssh cannot log in to it; make one with ssh-keygen, or pass --ssh-key")
		}
		if spec.InstanceTypeRef.Name == "" {
			spec.InstanceTypeRef.Name, err = defaultType(ctx, c)
			if err != nil {
				return err
			}
		}
		instance := &v1alpha1.Instance{ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: args[0]}, Spec: spec}
		if *userData == "" {
			err = c.Create(ctx, instance)
		} else {
			err = createWithUserData(ctx, c, instance, *userData)
		}
		if err != nil {
			return err
		}
		return s.AwaitReady(ctx, c, instance, timeout())
	})
}

// checksumOf also takes a sum as it is published, without the name of its algorithm.
func checksumOf(written string) string {
	sum := strings.ToLower(strings.TrimSpace(written))
	return map[int]string{64: "sha256:", 128: "sha512:"}[len(sum)] + sum
}

func defaultType(ctx context.Context, c *command.Cluster) (v1alpha1.ObjectName, error) {
	var list v1alpha1.InstanceTypeList
	if err := c.List(ctx, &list); err != nil {
		return "", fmt.Errorf("%w; pass --type", err)
	}
	types := slices.DeleteFunc(list.Items, func(t v1alpha1.InstanceType) bool { return t.Capabilities.Memory.Value() < ordinaryMemory })
	if len(types) == 0 {
		return "", errors.New("no InstanceType has 1Gi of memory; pass --type with one of those that kubectl get instancetypes lists")
	}
	smallest := slices.MinFunc(types, func(a, b v1alpha1.InstanceType) int {
		return cmp.Or(a.Capabilities.Memory.Cmp(b.Capabilities.Memory), a.Capabilities.CPU.Cmp(b.Capabilities.CPU))
	})
	return v1alpha1.ObjectName(smallest.Name), nil
}

// createWithUserData puts the file in a Secret that is deleted with the Instance.
func createWithUserData(ctx context.Context, c *command.Cluster, instance *v1alpha1.Instance, path string) error {
	content, err := readUserData(path)
	if err != nil {
		return fmt.Errorf("--user-data: %w", err)
	}
	secret := &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Namespace: instance.Namespace, GenerateName: instance.Name + "-user-data-"},
		Data:       map[string][]byte{"user-data": content},
	}
	if err := c.Create(ctx, secret); err != nil {
		return err
	}
	instance.Spec.UserDataRef = &v1alpha1.SecretKeyRef{Name: v1alpha1.ObjectName(secret.Name)}
	if err := c.Create(ctx, instance); err != nil {
		return errors.Join(err, c.Delete(ctx, secret))
	}
	if err := controllerutil.SetOwnerReference(instance, secret, c.Scheme()); err != nil {
		return err
	}
	return c.Update(ctx, secret)
}

// readUserData undoes what Windows does to a text. cloud-init would ignore a file that starts with a byte order mark, and no script
// runs whose first line ends in a carriage return.
func readUserData(path string) ([]byte, error) {
	raw, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	content, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), raw)
	if len(bytes.TrimSpace(content)) == 0 && err == nil {
		return nil, fmt.Errorf("%s is empty", path)
	}
	if bytes.HasPrefix(content, []byte("#")) {
		content = bytes.ReplaceAll(content, []byte("\r\n"), []byte("\n"))
	}
	return content, err
}
