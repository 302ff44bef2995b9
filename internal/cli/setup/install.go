package setup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"
	"helm.sh/helm/v4/pkg/cli/values"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/cli/install"
)

// Installation has the options of "dormouse install".
type Installation struct {
	image   string
	values  values.Options
	Wait    bool
	Timeout time.Duration
	// OnlyFamily, if set, skips building the other families' images for a local cluster, unless a chart value switches
	// those families on.
	OnlyFamily string
}

// Release returns Dormouse's Helm release. Its namespace is the one given with -n, or else the one where the controller
// already runs, or else the default. The kubeconfig's namespace is ignored, because that is where the user's own
// workloads are.
func Release(ctx context.Context, s *command.Session, c *command.Cluster, timeout time.Duration) install.Release {
	namespace := install.DefaultNamespace
	if controller := command.FindController(ctx, c); controller != nil {
		namespace = controller.Namespace
	}
	return install.Release{Cluster: s.Flags, API: c, Namespace: cmp.Or(*s.Flags.Namespace, namespace), Timeout: timeout}
}

// InstallCommand returns "dormouse install".
func InstallCommand(s *command.Session) *cobra.Command {
	var choice Installation
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Install or upgrade Dormouse in the current cluster",
		Long: "Install or upgrade Dormouse in the current cluster, as the Helm release dormouse in " + install.DefaultNamespace + ".\n\n" +
			"The local cluster is given this program's own image, and its node becomes a Fleet. Any other needs --image.",
		Example: "  dormouse install --image \"$(dormouse image push registry.example.com/dormouse)\"",
		Args:    command.Arguments(0, 0),
		RunE:    func(cmd *cobra.Command, _ []string) error { return Install(cmd.Context(), s, choice) },
	}
	cmd.Flags().StringVar(&choice.image, "image", "", "Dormouse's image, from dormouse image push or save")
	cmd.Flags().StringArrayVar(&choice.values.Values, "set", nil, "set a value of the chart, such as gateway.replicas=3")
	cmd.Flags().StringArrayVar(&choice.values.FileValues, "set-file", nil, "set a value of the chart to the content of a file")
	cmd.Flags().StringSliceVarP(&choice.values.ValueFiles, "values", "f", nil, "read values of the chart from a file")
	cmd.Flags().BoolVar(&choice.Wait, "wait", true, "wait until its pods are ready")
	cmd.Flags().DurationVar(&choice.Timeout, "timeout", 5*time.Minute, "how long to wait")
	return cmd
}

// Install installs or upgrades the Helm release. For the local cluster it first builds and loads the images, unless an
// image was given.
func Install(ctx context.Context, s *command.Session, choice Installation) error {
	started := time.Now()
	chartValues, err := choice.values.MergeValues(nil)
	if err != nil {
		return err
	}
	c, err := s.Connect()
	if err != nil {
		return err
	}
	release := Release(ctx, s, c, choice.Timeout)
	earlier, exists, err := release.Values()
	if err != nil {
		return err
	}
	var local install.Values
	if choice.image == "" && chartValues["image"] == nil {
		local, err = loadImagesIfLocal(ctx, s, familyChoice{only: choice.OnlyFamily, given: chartValues, earlier: earlier})
		if err != nil {
			return err
		}
		if hasOwnShareDomain(earlier) || hasOwnShareDomain(chartValues) {
			delete(local, "environments")
		}
		chartValues = install.Over(chartValues, local)
		if local == nil && !exists {
			return errors.New("this cluster needs --image, as no image of Dormouse is published; make one with either of:\n" +
				"  dormouse image push REGISTRY/dormouse\n" +
				"  dormouse image save dormouse.tar    (then: kind load image-archive dormouse.tar, or: k3d image import dormouse.tar)")
		}
	}
	if choice.image != "" {
		chartValues["image"] = choice.image
	}
	if err := release.Apply(ctx, chartValues); err != nil {
		return fmt.Errorf("installing the chart: %w", err)
	}
	if choice.Wait {
		err := s.Await(ctx, choice.Timeout, func(ctx context.Context) (string, error) { return install.Pending(ctx, c, release.Namespace) })
		if err != nil {
			return err
		}
	}
	if local["machines"] != nil && local["devenvs"] != nil {
		// The chart cannot create this InstanceType, because the same release installs its CRD.
		err := s.Await(ctx, choice.Timeout, func(ctx context.Context) (string, error) {
			if err := c.Create(ctx, localWorkerType()); client.IgnoreAlreadyExists(err) != nil {
				return "creating the InstanceType worker: " + err.Error(), nil
			}
			return "", nil
		})
		if err != nil {
			return err
		}
	}
	fmt.Fprintf(s.Out, "dormouse installed in namespace %s (%s)\n", release.Namespace, command.Seconds(time.Since(started)))
	return nil
}

// familyChoice says which families the local cluster needs images for.
type familyChoice struct {
	// only is as Installation.OnlyFamily.
	only           string
	given, earlier install.Values
}

// wants reports whether family is on by default, or has been asked for.
func (f familyChoice) wants(family string) bool {
	return install.FamilyOn(family, f.only == "" || f.only == family, f.given, f.earlier)
}

// insistsOn reports whether family has been asked for, now or in an earlier install.
func (f familyChoice) insistsOn(family string) bool {
	return install.FamilyOn(family, f.only == family, f.given, f.earlier)
}

// hasSetting reports whether the user has set a value of the chart, now or in an earlier install.
func (f familyChoice) hasSetting(path ...string) bool {
	_, isGiven, _ := unstructured.NestedFieldNoCopy(f.given, path...)
	_, wasGiven, _ := unstructured.NestedFieldNoCopy(f.earlier, path...)
	return isGiven || wasGiven
}

func hasOwnShareDomain(values install.Values) bool {
	domain, isSet, _ := unstructured.NestedString(values, "environments", "share", "domain")
	return isSet && domain != "localhost"
}

// localWorkerType returns the InstanceType that the chart's default values name for a Devenv's workers.
func localWorkerType() *v1alpha1.InstanceType {
	return &v1alpha1.InstanceType{
		ObjectMeta:   metav1.ObjectMeta{Name: "worker"},
		Capabilities: v1alpha1.Capabilities{CPU: resource.MustParse("1"), Memory: resource.MustParse("1Gi")},
	}
}

// useAnyCluster is the advice for a machine that cannot run the local cluster.
const useAnyCluster = "use any other cluster instead (kind, k3d, a cloud's), with: dormouse install"
