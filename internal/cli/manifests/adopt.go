package manifests

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/reconcile/children"
)

// adoption has the options of "dormouse adopt".
type adoption struct {
	name, after string
	// ports are for a single workload, and exclude and suspendCronJobs for a group.
	ports           []int32
	exclude         []string
	suspendCronJobs bool
	// With unusedServices and deleteEmptyDirData, the user confirms that sleep cuts off no client and loses no data
	// that matters.
	unusedServices     []string
	deleteEmptyDirData bool

	dryRun bool
	output *command.Format
}

// AdoptCommand returns "dormouse adopt".
func AdoptCommand(s *command.Session) *cobra.Command {
	var choice adoption
	cmd := &cobra.Command{
		Use:   "adopt namespace/NAME | release/NAME | WORKLOAD...",
		Short: "Let a namespace, a Helm release or workloads that you already run sleep",
		Long: "Let a namespace, a Helm release or workloads that you already run sleep. " +
			"It says what will sleep, what will not, and why.\n\n" +
			"This creates a SleepGroup or, for a single Deployment or StatefulSet, an Application. " +
			"Deleting that leaves everything running.",
		Example: "  dormouse adopt namespace/shop --after 15m\n  dormouse adopt -n shop release/shop --dry-run > sleep.yaml\n" +
			"  dormouse adopt deployment/web statefulset/db",
		Args: command.Arguments(1, -1),
	}
	choice.output = command.FormatFlag(cmd)
	flags := cmd.Flags()
	flags.StringVar(&choice.after, "after", "15m", "sleep when unused for this long")
	flags.StringVar(&choice.name, "name", "",
		"name of what is created (default NAME, or NAME-wake for an Application if a Service has that)")
	flags.StringSliceVar(&choice.exclude, "exclude", nil, "leave this workload of a group running, such as deployment/monitor")
	flags.BoolVar(&choice.suspendCronJobs, "suspend-cronjobs", false,
		"suspend a group's CronJobs while it sleeps, instead of waking for each run")
	flags.Int32SliceVar(&choice.ports, "port", nil,
		"ports of a single workload's new Service (default: those of its Service, or its containers)")
	flags.StringSliceVar(&choice.unusedServices, "unused-service", nil,
		"let it sleep although this Service selects its pods, and cut that Service's clients off")
	flags.BoolVar(&choice.deleteEmptyDirData, "delete-emptydir-data", false,
		"let it sleep although its pods have emptyDir volumes, whose data each sleep deletes")
	flags.BoolVar(&choice.dryRun, "dry-run", false, "print the manifest, and create nothing")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		// As with kubectl, a space may stand for the slash.
		if len(args) == 2 && !strings.Contains(args[0]+args[1], "/") {
			args = []string{args[0] + "/" + args[1]}
		}
		chosen, err := parseReferences(args)
		if err != nil {
			return err
		}
		c, err := s.Connect()
		if err != nil {
			return err
		}
		kind := v1alpha1.WorkloadType(chosen[0].kind)
		if len(chosen) > 1 || kind != v1alpha1.WorkloadDeployment && kind != v1alpha1.WorkloadStatefulSet {
			return choice.adoptGroup(cmd.Context(), s, c, chosen)
		}
		if len(choice.exclude) > 0 || choice.suspendCronJobs {
			return errors.New("--exclude and --suspend-cronjobs are for a namespace, a release or several workloads")
		}
		return choice.adoptWorkload(cmd.Context(), s, c, v1alpha1.WorkloadRef{Kind: kind, Name: chosen[0].name})
	}
	return cmd
}

// reference is a KIND/NAME of the command line. The kind of a workload is as manifests spell it.
type reference struct{ kind, name string }

const (
	namespaceKind = "namespace"
	releaseKind   = "release"
)

// adoptable maps each word for a kind, in the singular, to that kind.
var adoptable = map[string]string{
	"namespace":   namespaceKind,
	"ns":          namespaceKind,
	"release":     releaseKind,
	"deployment":  string(v1alpha1.WorkloadDeployment),
	"deploy":      string(v1alpha1.WorkloadDeployment),
	"statefulset": string(v1alpha1.WorkloadStatefulSet),
	"sts":         string(v1alpha1.WorkloadStatefulSet),
	"cronjob":     string(v1alpha1.WorkloadCronJob),
	"cj":          string(v1alpha1.WorkloadCronJob),
}

func parseReferences(args []string) (references []reference, err error) {
	for _, arg := range args {
		word, name, _ := strings.Cut(arg, "/")
		word, _, _ = strings.Cut(strings.ToLower(word), ".")
		kind, known := adoptable[word]
		if !known {
			kind, known = adoptable[strings.TrimSuffix(word, "s")]
		}
		if !known || name == "" {
			return nil, fmt.Errorf(
				"%q cannot be adopted; write namespace/NAME, release/NAME, cronjob/NAME, deployment/NAME or statefulset/NAME", arg)
		}
		references = append(references, reference{kind, name})
	}
	return references, nil
}

// create leaves object as it is, so that it can be printed as a manifest.
func (a adoption) create(ctx context.Context, c *command.Cluster, object client.Object) error {
	var options []client.CreateOption
	if a.dryRun {
		options = append(options, client.DryRunAll)
	}
	err := c.Create(ctx, object.DeepCopyObject().(client.Object), options...)
	if apierrors.IsAlreadyExists(err) {
		return existsAlready(object)
	}
	return err
}

func existsAlready(object client.Object) error {
	return fmt.Errorf("the %s %s exists already; edit that, or pass another --name", children.KindOf(object), object.GetName())
}
