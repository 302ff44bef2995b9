// Package hosted provides Devenvs whose control plane runs as pods in the host cluster, and whose workers are
// Instances.
//
// A cluster has three layers, which start in this order and stop in the reverse: the pods with etcd and the API server;
// the workers; and a pod with the controller manager and the scheduler. Because of that order, the controllers never
// see a hibernated worker, and so never mark it as dead.
package hosted

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/controller/devenv"
	"dormouse.dev/dormouse/internal/host/link"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

const servicePort = 443

// Provider implements devenv.Provider.
type Provider struct {
	Settings
	Client children.Client
	// Image is Dormouse's own image, which runs the link.
	Image string
	// Machines is whether the machines family is enabled. Without it there can be no workers.
	Machines bool
	// OpenShift says that the cluster is one.
	OpenShift bool
}

// Check validates the settings.
func (s *Settings) Check() error {
	for _, release := range s.Versions {
		if !versionPattern.MatchString(release.Version) || release.Image == "" && release.Etcd == "" {
			return fmt.Errorf("the version %q must be such as v1.34.3, and needs etcd or image", release.Version)
		}
	}
	if len(s.Versions) == 0 {
		return errors.New("it lists no version")
	}
	return nil
}

// Watch adds watches for the kinds of children that this provider creates.
func (h *Provider) Watch(to *builder.Builder) *builder.Builder {
	kinds := []client.Object{&corev1.Pod{}, &corev1.Service{}, &corev1.PersistentVolumeClaim{}}
	if h.Machines {
		kinds = append(kinds, &v1alpha1.Instance{}, &v1alpha1.Network{}, &v1alpha1.Subnet{})
	}
	for _, kind := range kinds {
		to = to.Watches(kind, children.EnqueueOwner("Devenv"))
	}
	return to
}

// cluster is one Devenv with its observed children.
type cluster struct {
	*Provider
	*devenv.Pass
	// control has an entry for each control plane replica, which is nil if the pod does not exist.
	control     []*corev1.Pod
	controllers *corev1.Pod
	workers     []v1alpha1.Instance
}

func (h *Provider) read(ctx context.Context, p *devenv.Pass) (c *cluster, err error) {
	c = &cluster{Provider: h, Pass: p, control: make([]*corev1.Pod, p.Spec.CtrlReplicas)}
	for i := range c.control {
		c.control[i], err = children.Find[corev1.Pod](ctx, p.Children, c.controlName(i))
		if err != nil {
			return nil, err
		}
	}
	c.controllers, err = children.Find[corev1.Pod](ctx, p.Children, c.controllersName())
	if err != nil || !h.Machines {
		return c, err
	}
	var list v1alpha1.InstanceList
	err = h.Client.List(ctx, &list, client.InNamespace(p.Namespace), client.MatchingLabels{v1alpha1.LabelDevenv: p.Name})
	c.workers = slices.DeleteFunc(list.Items, func(worker v1alpha1.Instance) bool { return !p.Children.Owns(&worker) })
	return c, health.Unobserved("its workers", err)
}

// state reports how much of the cluster is running. It is BackendGone once the control plane and all workers have
// stopped.
func (c *cluster) state() power.BackendState {
	exists := func(pod *corev1.Pod) bool { return pod != nil }
	switch {
	case c.serving() != nil:
		return power.BackendServing
	case slices.ContainsFunc(c.control, exists) || exists(c.controllers) || !c.workersAreDown():
		return power.BackendStarted
	}
	return power.BackendGone
}

// serving returns a pod whose API server is ready, or nil.
func (c *cluster) serving() *corev1.Pod {
	if at := slices.IndexFunc(c.control, func(pod *corev1.Pod) bool { return pod != nil && pods.Ready(pod) }); at >= 0 {
		return c.control[at]
	}
	return nil
}

// Observe implements devenv.Provider.
func (h *Provider) Observe(ctx context.Context, p *devenv.Pass) (observed devenv.Observation, err error) {
	c, err := h.read(ctx, p)
	if err != nil {
		return observed, err
	}
	observed.RestoreState, err = c.trackData(ctx)
	if err != nil {
		return observed, err
	}
	if err := c.recoverVersion(ctx); err != nil {
		return observed, err
	}
	observed.Subject = &power.Subject{
		// A wake need not wait for a stop to finish. The control plane pods are deleted last and all at once, and their
		// fixed names keep a second etcd from using the same PVC.
		Observed:  power.Observed{State: c.state(), Stop: power.StopNotAwaited},
		AllowFrom: p.Spec.AllowFrom,
		Service:   p.Name,
		Ports:     []v1alpha1.RoutePort{{PortPolicy: v1alpha1.PortPolicy{Port: servicePort}, Name: "https", TargetPort: link.APIPort}},
		Backend: v1alpha1.Backend{Pods: &v1alpha1.PodBackend{
			Kind:     "Devenv",
			Name:     p.Name,
			Labels:   c.labels(controlPlane),
			Selector: c.selector(),
		}},
	}
	for _, pod := range c.control {
		if pod != nil && pod.DeletionTimestamp != nil {
			observed.Subject.Terminating = append(observed.Subject.Terminating, pod.UID)
		}
	}
	for _, pod := range append(slices.Clone(c.control), c.controllers) {
		if pod != nil {
			observed.Subject.Pods = append(observed.Subject.Pods, *pod)
		}
	}
	if problem := c.startFailure(); problem != nil {
		observed.Subject.Failure = problem.Message
	}
	observed.Pools = c.poolTemplates()
	c.adoptWorkers()
	return observed, nil
}

// startFailure returns the reason why no API server can start, or nil if one may. Only such a problem justifies
// refusing a client's connection.
func (c *cluster) startFailure() *health.Problem {
	var existing []corev1.Pod
	for _, pod := range c.control {
		if pod != nil && pod.DeletionTimestamp == nil {
			existing = append(existing, *pod)
		}
	}
	if len(existing) > 0 {
		problem := pods.Diagnose(existing, c.Now, power.HoldTimeout(c.Devenv)).Problem
		if problem != nil && problem.Stalled && c.serving() == nil {
			return problem
		}
		return nil
	}
	if release, problem := c.choose(&c.Spec, &c.Status); release.Version == "" {
		return problem
	}
	// There are no pods although an earlier reconcile tried to create them, so keep the problem that it reported.
	if slices.Contains([]v1alpha1.State{v1alpha1.StateStarting, v1alpha1.StateWaking, v1alpha1.StateFailed}, c.Status.State) {
		return health.ConditionsOf(c.Devenv).StillStalled(v1alpha1.ReasonDataMissing, v1alpha1.ReasonChildRefused, v1alpha1.ReasonNameTaken)
	}
	return nil
}

// Ensure implements devenv.Provider.
func (h *Provider) Ensure(ctx context.Context, p *devenv.Pass, verdict power.Verdict) (clusterStatus devenv.ClusterStatus) {
	c, err := h.read(ctx, p)
	if err != nil {
		p.Report.Add(err)
		return clusterStatus
	}
	clusterStatus.Outcome = power.Outcome{Backend: c.state(), Requests: c.requests()}
	if verdict.Depth == power.DepthRunning {
		c.start(ctx, &clusterStatus)
	} else {
		c.stop(ctx)
	}
	c.recordControlPlane()
	c.applyService(ctx, verdict)
	return clusterStatus
}

func (c *cluster) start(ctx context.Context, clusterStatus *devenv.ClusterStatus) {
	release, problem := c.choose(&c.Spec, &c.Status)
	c.Report.Add(problem)
	if release.Version == "" {
		return
	}
	keys, err := c.applyCertificates(ctx)
	if err == nil {
		err = c.applyPVCs(ctx)
	}
	if err != nil {
		c.Report.Add(err)
		return
	}
	// Record the new version only once its API server has started. Until then the data in etcd is untouched, and the
	// spec may still be rolled back.
	if c.hasStarted(release) {
		c.Status.K8sVersion = release.Version
	}
	if c.applyControlPlane(ctx, release) {
		c.Status.ServedVersion = release.Version
	}
	clusterStatus.Kubeconfig, err = keys.kubeconfig(c.Devenv)
	if err != nil {
		c.Report.Add(err)
		return
	}
	awake := c.applyWorkers(ctx, keys)
	serving := c.serving()
	if serving == nil {
		return
	}
	clusterStatus.Access = keys.access(serving)
	c.Report.Add(c.applyWorkerSupport(ctx, clusterStatus.Access))
	// Start the controllers once the workers are awake, or after a timeout, so that a worker that never
	// comes back does not leave the cluster without controllers forever.
	if awake || c.controllers != nil || c.workersTimedOut() {
		c.Report.Add(c.applyControllers(ctx, serving))
	}
}

// workersTimedOut reports whether the cluster is Running and woke longer ago than a connection would be held.
func (c *cluster) workersTimedOut() bool {
	wokeAt := c.CreationTimestamp
	if c.Status.LastWake != nil {
		wokeAt = c.Status.LastWake.Time
	}
	return c.Status.State.Serves() && c.Now.Sub(wokeAt.Time) > power.HoldTimeout(c.Devenv)
}

func (c *cluster) stop(ctx context.Context) {
	if c.controllers != nil {
		c.Report.Add(c.Children.Delete(ctx, c.controllers, metav1.DeletePropagationBackground))
		return
	}
	for i := range c.workers {
		c.Report.Add(c.setSuspended(ctx, &c.workers[i], true))
	}
	// Stop the control plane after the workers. Do not wait for a worker that fails to hibernate: it keeps running, and
	// only loses contact with its API server.
	for i := range c.workers {
		worker := &c.workers[i]
		if isDown(worker) {
			continue
		}
		problem := problemOf(worker)
		if problem == nil {
			return
		}
		c.Report.Add(problem)
	}
	for _, pod := range c.control {
		if pod != nil {
			c.Report.Add(c.Children.Delete(ctx, pod, metav1.DeletePropagationBackground))
		}
	}
}

func (c *cluster) applyService(ctx context.Context, verdict power.Verdict) {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: c.Name, Labels: c.labels(controlPlane)}, Spec: corev1.ServiceSpec{
		Type:     c.Spec.ServiceType,
		Selector: c.selector(),
		Ports: []corev1.ServicePort{
			{Name: "https", Protocol: corev1.ProtocolTCP, Port: servicePort, TargetPort: intstr.FromInt32(link.APIPort)},
		},
	}}
	// Preserve the client's source address. Otherwise every client would appear to come from a node, and allowFrom
	// could not tell them apart.
	if cmp.Or(c.Spec.ServiceType, corev1.ServiceTypeClusterIP) != corev1.ServiceTypeClusterIP {
		service.Spec.ExternalTrafficPolicy = corev1.ServiceExternalTrafficPolicyLocal
	}
	if err := power.ApplyService(ctx, c.Children, service, verdict); err != nil {
		c.Report.Add(err)
		return
	}
	c.Status.Address = net.JoinHostPort(c.Name+"."+c.Namespace, fmt.Sprint(servicePort))
	c.Status.IPAddress = devenv.BalancerAddress(service)
}

// Remove implements devenv.Provider. It deletes the children in stages, with the PVCs last. The remaining Secrets and
// Services are garbage collected with the Devenv.
func (h *Provider) Remove(ctx context.Context, p *devenv.Pass) error {
	stages := []client.ObjectList{&corev1.PodList{}, &corev1.PersistentVolumeClaimList{}}
	if h.Machines {
		stages = []client.ObjectList{&v1alpha1.InstanceList{}, stages[0], &v1alpha1.SubnetList{}, &v1alpha1.NetworkList{}, stages[1]}
	}
	for _, list := range stages {
		err := h.Client.List(ctx, list, kube.Unsynced, client.InNamespace(p.Namespace), client.MatchingLabels{v1alpha1.LabelDevenv: p.Name})
		if err != nil {
			return health.Unobserved("what it has", err)
		}
		var left []string
		err = meta.EachListItem(list, func(item runtime.Object) error {
			child := item.(client.Object)
			// Leave a child that has been orphaned.
			if !metav1.IsControlledBy(child, p.Devenv) {
				return nil
			}
			left = append(left, strings.ToLower(children.KindOf(child))+"/"+child.GetName())
			return p.Children.Delete(ctx, child, metav1.DeletePropagationBackground)
		})
		if err != nil {
			return err
		}
		slices.Sort(left)
		if len(left) > 0 {
			return health.Waiting(v1alpha1.ReasonDeleting, "waiting for %s to go", health.Some(left))
		}
	}
	return nil
}
