package manifests

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/power/intercept"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// adoptWorkload creates an Application for one workload.
func (a adoption) adoptWorkload(ctx context.Context, s *command.Session, c *command.Cluster, ref v1alpha1.WorkloadRef) error {
	app, others, err := a.plan(ctx, c, ref)
	if err != nil {
		return err
	}
	if err := a.create(ctx, c, app); err != nil {
		return err
	}
	addresses := []string{fmt.Sprintf("%s.%s:%d", app.Name, app.Namespace, app.Spec.Service.Ports[0].Port)}
	staysAwake := false
	noAgent := len(others) > 0 && lacksNodeAgent(ctx, c)
	for i := range others {
		service := &others[i]
		trouble := "cannot wake it"
		if !intercept.IsHeadless(service) && intercept.Obstacle(service, app.Spec.Sleep) == nil {
			addresses = append(addresses, "the Service "+service.Name)
			trouble = "cannot be seen without the node agent"
			if !noAgent {
				continue
			}
		}
		staysAwake = true
		fmt.Fprintf(s.Err, "warning: clients of the Service %s %s, so it does not sleep by itself yet; "+
			"point them, and any Ingress, at %s, and then delete that Service or list it in spec.sleep.unusedServices\n",
			service.Name, trouble, addresses[0])
	}

	wakers := strings.Join(addresses, " or ")
	switch {
	case a.dryRun || *a.output != "":
		return a.output.Print(s.Out, command.Printable(app))
	case staysAwake:
		fmt.Fprintf(s.Out, "%s created: connections to %s wake it, and it stays awake until it has no other Service in use\n",
			power.NameOf(app), wakers)
	default:
		fmt.Fprintf(s.Out, "%s created: it sleeps after %s unused, and connections to %s wake it\n", power.NameOf(app), a.after, wakers)
	}
	return nil
}

// plan returns the Application to create, and the other Services whose clients use the workload.
func (a adoption) plan(
	ctx context.Context,
	c *command.Cluster,
	adopted v1alpha1.WorkloadRef,
) (app *v1alpha1.Application, others []corev1.Service, err error) {
	var deployment appsv1.Deployment
	var set appsv1.StatefulSet
	workload := client.Object(&deployment)
	template := &deployment.Spec.Template
	if adopted.Kind == v1alpha1.WorkloadStatefulSet {
		workload = &set
		template = &set.Spec.Template
	}
	if err := c.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: adopted.Name}, workload); err != nil {
		return nil, nil, fmt.Errorf("%w (in namespace %s)", err, c.Namespace)
	}
	if adopted.Kind == v1alpha1.WorkloadStatefulSet && pods.ScaleDownDeletesClaims(&set) {
		return nil, nil, fmt.Errorf(
			"statefulset/%s would lose its claims at its first sleep; "+
				"set its persistentVolumeClaimRetentionPolicy.whenScaled to Retain, and adopt it again",
			adopted.Name)
	}
	if scratch := pods.ScratchVolumes(&template.Spec); len(scratch) > 0 && !a.deleteEmptyDirData {
		return nil, nil, fmt.Errorf(
			"each sleep of %s would delete its emptyDir or ephemeral volumes (%s); "+
				"move that data to a claim or, if it may go, pass --delete-emptydir-data",
			adopted.Name, strings.Join(scratch, ", "))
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
		if ref := other.Spec.WorkloadRef; ref != nil && *ref == adopted || metav1.IsControlledBy(workload, &other) {
			return nil, nil, fmt.Errorf("%s already belongs to application/%s; change spec.sleep there", adopted.Name, other.Name)
		}
	}

	name := cmp.Or(a.name, children.Name(strings.ReplaceAll(adopted.Name, ".", "-")))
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
				others = append(others, service)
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
		return nil, nil, fmt.Errorf("%s declares no TCP port, and no Service leads to it; "+
			"say which it listens on with --port, or adopt it together with what it works for", adopted.Name)
	}
	return &v1alpha1.Application{
		ObjectMeta: metav1.ObjectMeta{Namespace: c.Namespace, Name: name},
		Spec: v1alpha1.ApplicationSpec{
			PowerSpec: v1alpha1.PowerSpec{
				Sleep: &v1alpha1.SleepSpec{After: v1alpha1.Duration(a.after), UnusedServices: a.unusedServices},
			},
			WorkloadRef: &adopted, Service: &v1alpha1.ServiceSpec{Ports: ports},
			DeleteEmptyDirData: a.deleteEmptyDirData,
		},
	}, others, nil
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
