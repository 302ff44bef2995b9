package manifests

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// adoption has the options of "dormouse adopt".
type adoption struct {
	ref         v1alpha1.WorkloadRef
	name, after string
	ports       []int32
	// With unusedServices and deleteEmptyDirData, the user confirms that sleep cuts off no client and loses no data
	// that matters.
	unusedServices     []string
	deleteEmptyDirData bool
}

// AdoptCommand returns "dormouse adopt".
func AdoptCommand(s *command.Session) *cobra.Command {
	var choice adoption
	cmd := &cobra.Command{
		Use:   "adopt deployment/NAME | statefulset/NAME",
		Short: "Let a workload that you already run sleep, behind a new address that wakes it",
		Long: "Let a workload that you already run sleep, behind a new address that wakes it.\n\n" +
			"Only its scale is ever changed. Deleting the Application leaves it running.",
		Example: "  dormouse adopt deployment/shop --after 15m\n  dormouse adopt sts/db --dry-run > db-sleep.yaml",
		Args:    command.Arguments(1, 2),
	}
	output := command.FormatFlag(cmd)
	cmd.Flags().StringVar(&choice.after, "after", "15m", "sleep when unused for this long")
	cmd.Flags().StringVar(&choice.name, "name", "",
		"name of the Application and its address (default NAME, or NAME-wake if a Service has that)")
	cmd.Flags().Int32SliceVar(&choice.ports, "port", nil, "ports to offer (default: those of its Service, or else of its containers)")
	cmd.Flags().StringSliceVar(&choice.unusedServices, "unused-service", nil,
		"let it sleep although this Service selects its pods, and cut that Service's clients off")
	cmd.Flags().BoolVar(&choice.deleteEmptyDirData, "delete-emptydir-data", false,
		"let it sleep although its pods have emptyDir volumes, whose data each sleep deletes")
	dryRun := cmd.Flags().Bool("dry-run", false, "print the Application, and do not create it")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		choice.ref, err = parseWorkload(strings.Join(args, "/"))
		if err != nil {
			return err
		}
		c, err := s.Connect()
		if err != nil {
			return err
		}
		app, bypassing, err := choice.plan(cmd.Context(), c)
		if err != nil {
			return err
		}
		var options []client.CreateOption
		if *dryRun {
			options = append(options, client.DryRunAll)
		}
		if err := c.Create(cmd.Context(), app.DeepCopy(), options...); apierrors.IsAlreadyExists(err) {
			return fmt.Errorf("an Application called %s exists already; edit that, or pass another --name", app.Name)
		} else if err != nil {
			return err
		}
		address := fmt.Sprintf("%s.%s:%d", app.Name, app.Namespace, app.Spec.Service.Ports[0].Port)
		for _, service := range bypassing {
			fmt.Fprintf(
				s.Err,
				"warning: clients of the Service %s cannot wake it, so it does not sleep by itself yet; "+
					"point them, and any Ingress, at %s, "+
					"and then delete that Service or list it in spec.sleep.unusedServices\n",
				service,
				address,
			)
		}
		if *dryRun || *output != "" {
			return output.Print(s.Out, command.Printable(app))
		}
		if len(bypassing) > 0 {
			fmt.Fprintf(s.Out, "%s created: connections to %s wake it, and it stays awake until it has no other Service in use\n",
				power.NameOf(app), address)
			return nil
		}
		fmt.Fprintf(s.Out, "%s created: it sleeps after %s unused, and connections to %s wake it\n",
			power.NameOf(app), choice.after, address)
		return nil
	}
	return cmd
}

func parseWorkload(reference string) (v1alpha1.WorkloadRef, error) {
	kind, name, _ := strings.Cut(reference, "/")
	kind = strings.TrimSuffix(strings.ToLower(kind), ".apps")
	switch {
	case name != "" && slices.Contains([]string{"deployment", "deployments", "deploy"}, kind):
		return v1alpha1.WorkloadRef{Kind: v1alpha1.WorkloadDeployment, Name: name}, nil
	case name != "" && slices.Contains([]string{"statefulset", "statefulsets", "sts"}, kind):
		return v1alpha1.WorkloadRef{Kind: v1alpha1.WorkloadStatefulSet, Name: name}, nil
	}
	return v1alpha1.WorkloadRef{}, fmt.Errorf("%q cannot be adopted; write deployment/NAME or statefulset/NAME", reference)
}

// plan returns the Application to create, and the names of the Services that bypass the gateway and so will keep it
// from sleeping.
func (a adoption) plan(ctx context.Context, c *command.Cluster) (app *v1alpha1.Application, bypassing []string, err error) {
	var deployment appsv1.Deployment
	var set appsv1.StatefulSet
	workload := client.Object(&deployment)
	template := &deployment.Spec.Template
	if a.ref.Kind == v1alpha1.WorkloadStatefulSet {
		workload = &set
		template = &set.Spec.Template
	}
	if err := c.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: a.ref.Name}, workload); err != nil {
		return nil, nil, fmt.Errorf("%w (in namespace %s)", err, c.Namespace)
	}
	if a.ref.Kind == v1alpha1.WorkloadStatefulSet && pods.ScaleDownDeletesClaims(&set) {
		return nil, nil, fmt.Errorf(
			"statefulset/%s would lose its claims at its first sleep; "+
				"set its persistentVolumeClaimRetentionPolicy.whenScaled to Retain, and adopt it again",
			a.ref.Name)
	}
	if scratch := pods.ScratchVolumes(&template.Spec); len(scratch) > 0 && !a.deleteEmptyDirData {
		return nil, nil, fmt.Errorf(
			"each sleep of %s would delete its emptyDir or ephemeral volumes (%s); "+
				"move that data to a claim or, if it may go, pass --delete-emptydir-data",
			a.ref.Name, strings.Join(scratch, ", "))
	}
	var apps v1alpha1.ApplicationList
	var services corev1.ServiceList
	if err := c.List(ctx, &apps, client.InNamespace(c.Namespace)); err != nil {
		return nil, nil, err
	}
	if err := c.List(ctx, &services, client.InNamespace(c.Namespace)); err != nil {
		return nil, nil, err
	}
	for _, other := range apps.Items {
		if ref := other.Spec.WorkloadRef; ref != nil && *ref == a.ref || metav1.IsControlledBy(workload, &other) {
			return nil, nil, fmt.Errorf("%s already belongs to application/%s; change spec.sleep there", a.ref.Name, other.Name)
		}
	}

	name := cmp.Or(a.name, children.Name(strings.ReplaceAll(a.ref.Name, ".", "-")))
	var ports []corev1.ServicePort
	for _, port := range a.ports {
		ports = append(ports, corev1.ServicePort{Port: port})
	}
	var inherited []corev1.ServicePort
	for _, service := range services.Items {
		owner := kube.Key("Application", name)
		handedOver := service.Name == name && service.Annotations[v1alpha1.AnnotationOwner] == owner
		if service.Name == name && !handedOver {
			if a.name != "" {
				return nil, nil, fmt.Errorf("a Service called %s exists already; pass another --name, or first hand it over with: "+
					"kubectl annotate -n %s service/%[1]s %[3]s=%s", name, c.Namespace, v1alpha1.AnnotationOwner, owner)
			}
			name = children.Name(name, "wake")
		}
		if len(service.Spec.Selector) > 0 && labels.SelectorFromSet(service.Spec.Selector).Matches(labels.Set(template.Labels)) {
			inherited = append(inherited, service.Spec.Ports...)
			if !handedOver && !slices.Contains(a.unusedServices, service.Name) {
				bypassing = append(bypassing, service.Name)
			}
		}
	}
	if len(inherited) == 0 {
		for _, container := range pods.LongRunning(&template.Spec) {
			for _, port := range container.Ports {
				inherited = append(inherited, corev1.ServicePort{Name: port.Name, Port: port.ContainerPort, Protocol: port.Protocol})
			}
		}
	}
	ports = wakePorts(ports, inherited)
	if len(ports) == 0 {
		return nil, nil, fmt.Errorf("%s declares no TCP port, and no Service leads to it; say which it listens on with --port", a.ref.Name)
	}
	return &v1alpha1.Application{
		ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: name},
		Spec: v1alpha1.ApplicationSpec{
			PowerSpec: v1alpha1.PowerSpec{
				Sleep: &v1alpha1.SleepSpec{After: v1alpha1.Duration(a.after), UnusedServices: a.unusedServices},
			},
			WorkloadRef: &a.ref, Service: &v1alpha1.ServiceSpec{Ports: ports},
			DeleteEmptyDirData: a.deleteEmptyDirData,
		},
	}, bypassing, nil
}

// wakePorts returns the TCP ports for the Application's Service, without duplicates. These are the ports in asked, or
// all of known if asked is empty. A port that is in both keeps its name and target port from known.
func wakePorts(asked, known []corev1.ServicePort) (ports []corev1.ServicePort) {
	has := func(list []corev1.ServicePort, number int32) bool {
		return slices.ContainsFunc(list, func(p corev1.ServicePort) bool { return p.Port == number })
	}
	for _, port := range slices.Concat(known, asked) {
		if cmp.Or(port.Protocol, corev1.ProtocolTCP) != corev1.ProtocolTCP ||
			has(ports, port.Port) ||
			len(asked) > 0 && !has(asked, port.Port) {
			continue
		}
		if slices.ContainsFunc(ports, func(p corev1.ServicePort) bool { return p.Name == port.Name }) {
			port.Name = ""
		}
		port.NodePort = 0
		port.TargetPort = cmp.Or(port.TargetPort, intstr.FromInt32(port.Port))
		ports = append(ports, port)
	}
	return ports
}
