package hosted

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// revisionLabel is a digest of the settings that a pod or a worker was created from.
const revisionLabel = "dormouse.dev/revision"

// serverLabel is set on the controllers' pod to the UID of the API server pod that it connects to.
const serverLabel = "dormouse.dev/api-server"

// versionLabel is set on etcd's PVCs, so that a Devenv restored without its status still knows which version of
// Kubernetes wrote its data.
const versionLabel = "dormouse.dev/kubernetes"

var defaultStorage = resource.MustParse("2Gi")

// recoverVersion fills in the versions in status from the first PVC's label, if status has none.
func (c *cluster) recoverVersion(ctx context.Context) error {
	if c.Status.K8sVersion != "" {
		return nil
	}
	pvc, err := children.Find[corev1.PersistentVolumeClaim](ctx, c.Children, c.controlName(0))
	if pvc != nil && versionPattern.MatchString(pvc.Labels[versionLabel]) {
		c.Status.K8sVersion = pvc.Labels[versionLabel]
		c.Status.ServedVersion = pvc.Labels[versionLabel]
	}
	return err
}

// hasStarted reports whether an API server container of release has started in any control plane pod.
func (c *cluster) hasStarted(release Version) bool {
	return slices.ContainsFunc(c.control, func(pod *corev1.Pod) bool {
		return pod != nil &&
			slices.ContainsFunc(pod.Spec.Containers, func(spec corev1.Container) bool {
				return spec.Image == c.imageOf(release, "kube-apiserver")
			}) &&
			slices.ContainsFunc(pod.Status.ContainerStatuses, func(status corev1.ContainerStatus) bool {
				return status.Name == "kube-apiserver" && (status.State.Waiting == nil || status.LastTerminationState.Terminated != nil)
			})
	})
}

// applyPVCs applies each etcd member's PVC and, if there are several members, the headless Service through which they
// find each other.
func (c *cluster) applyPVCs(ctx context.Context) error {
	storage := cmp.Or(c.Spec.Storage, &v1alpha1.DevenvStorage{})
	size := *cmp.Or(storage.Size, &defaultStorage)
	for i := range c.control {
		pvc, err := children.Find[corev1.PersistentVolumeClaim](ctx, c.Children, c.controlName(i))
		if err == nil && pvc == nil {
			err = c.dataMissing("PersistentVolumeClaim " + c.controlName(i))
		}
		// With several etcd members, the others can run without this one.
		if err != nil && len(c.control) > 1 {
			c.Report.Add(err)
			continue
		}
		if err != nil {
			return err
		}
		pvc = &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Name: c.controlName(i), Labels: c.labels(controlPlane)},
			Spec: corev1.PersistentVolumeClaimSpec{
				AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, StorageClassName: storage.StorageClassName,
				Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: size}},
			},
		}
		if err := c.Children.Apply(ctx, pvc, children.Policy{WriteOnce: true}); err != nil {
			return err
		}
		if c.Status.ServedVersion != "" {
			c.Report.Add(c.Children.Patch(ctx, pvc, func() { pvc.Labels[versionLabel] = c.Status.K8sVersion }))
		}
		if pvc.Status.Phase == corev1.ClaimBound && pvc.Spec.Resources.Requests.Storage().Cmp(size) < 0 {
			c.Report.Add(c.Children.Patch(ctx, pvc, func() { pvc.Spec.Resources.Requests[corev1.ResourceStorage] = size }))
		}
	}
	if len(c.control) == 1 {
		return nil
	}
	return c.Children.Apply(ctx, &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Name: c.peersName(), Labels: c.labels(controlPlane)},
		Spec:       corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone, Selector: c.selector(), PublishNotReadyAddresses: true},
	}, children.Policy{})
}

// applyPod applies wanted, and reports whether the existing pod is up to date. It deletes an outdated pod only if
// mayDelete is set. The revision covers only the user's and the administrator's settings, so that an upgrade of
// Dormouse restarts no pod.
func (c *cluster) applyPod(ctx context.Context, have, wanted *corev1.Pod, release Version, mayDelete bool) (current bool, err error) {
	choices := struct {
		Image, Etcd, Lifetime string
		Nodes                 map[string]string
	}{Image: c.imageOf(release, "kube-apiserver"), Etcd: c.imageOf(release, "etcd")}
	if nodeType := wanted.Spec.NodeSelector[v1alpha1.LabelNodeType]; nodeType != "" {
		choices.Nodes = map[string]string{v1alpha1.LabelNodeType: nodeType}
	}
	if wanted.Name == c.controllersName() {
		choices.Lifetime = c.lifetime().String()
	}
	wanted.Labels[revisionLabel], err = children.Digest(&choices)
	if err != nil {
		return false, err
	}
	current = have != nil &&
		have.Labels[revisionLabel] == wanted.Labels[revisionLabel] &&
		have.Labels[serverLabel] == wanted.Labels[serverLabel]
	if have != nil && (pods.Finished(have) || !current && mayDelete) {
		return false, c.Children.Delete(ctx, have, metav1.DeletePropagationBackground)
	}
	return current, c.Children.Apply(ctx, wanted, children.Policy{WriteOnce: true})
}

// applyControlPlane replaces outdated pods one at a time, and reports whether all of them are ready and run release.
func (c *cluster) applyControlPlane(ctx context.Context, release Version) (done bool) {
	unready := func(pod *corev1.Pod) bool { return pod == nil || !pods.Ready(pod) }
	allReady := !slices.ContainsFunc(c.control, unready)
	done = true
	for i, have := range c.control {
		current, err := c.applyPod(ctx, have, c.controlPod(release, i), release, allReady && done || unready(have))
		c.Report.Add(err)
		if err == nil && unready(have) {
			c.Report.Add(c.diagnose(have, "its control plane is starting"))
		} else if !current {
			c.Report.Add(health.Waiting(v1alpha1.ReasonRollingOut, "its control plane is being replaced, to run %s", release.Version))
		}
		done = done && current && !unready(have)
	}
	return done
}

// diagnose explains why pod is not ready. If nothing is wrong with it yet, the problem has the message otherwise.
func (c *cluster) diagnose(pod *corev1.Pod, otherwise string) *health.Problem {
	if pod != nil {
		diagnosis := pods.Diagnose([]corev1.Pod{*pod}, c.Now, power.HoldTimeout(c.Devenv))
		c.RequeueAfter(diagnosis.Recheck)
		// Ignore RollingOut, because every API server fails its readiness probe while it starts.
		if diagnosis.Problem != nil && diagnosis.Problem.Reason != v1alpha1.ReasonRollingOut {
			return diagnosis.Problem
		}
	}
	return health.Waiting(v1alpha1.ReasonBooting, "%s", otherwise)
}

// applyControllers runs the controller manager and the scheduler at the version that every API server has reached,
// because the version skew policy forbids them to be newer.
func (c *cluster) applyControllers(ctx context.Context, server *corev1.Pod) error {
	have := c.controllers
	// Stay with the API server that the pod already uses, as long as that one is ready.
	for _, pod := range c.control {
		if have != nil && pod != nil && pods.Ready(pod) && string(pod.UID) == have.Labels[serverLabel] {
			server = pod
		}
	}
	if c.Status.ServedVersion == "" {
		return nil
	}
	release, problem := c.find(minorOf(c.Status.ServedVersion), c.Status.ServedVersion)
	if problem != nil {
		return problem
	}
	wanted := c.controllersPod(release, server.Status.PodIP)
	wanted.Labels[serverLabel] = string(server.UID)
	current, err := c.applyPod(ctx, have, wanted, release, true)
	if err != nil || current && pods.Ready(have) {
		return err
	}
	return c.diagnose(have, "its controllers are starting")
}

// recordControlPlane lists the control plane pods in status. While the cluster sleeps, each entry keeps its last
// observed values.
func (c *cluster) recordControlPlane() {
	nodes := append(c.Status.ControlPlane, make([]v1alpha1.DevenvNode, len(c.control))...)[:len(c.control)]
	for i, pod := range c.control {
		nodes[i].Name = c.controlName(i)
		nodes[i].CreatedAt = c.CreationTimestamp
		if pod != nil && pod.DeletionTimestamp == nil {
			nodes[i].UID = string(pod.UID)
			nodes[i].Address = pod.Status.PodIP
			nodes[i].Ready = pods.Ready(pod)
			nodes[i].Version = c.Status.ServedVersion
			nodes[i].Joined = nodes[i].Joined || nodes[i].Ready
		}
	}
	c.Status.ControlPlane = nodes
	if c.controllers == nil && c.serving() != nil {
		c.RequeueAfter(5 * time.Second)
	}
}

// requests returns the resource requests of the control plane. It leaves out the workers, because each Instance reports
// its own.
func (c *cluster) requests() corev1.ResourceList {
	all := c.controllersPod(Version{}, "").Spec
	for i := range c.control {
		all.Containers = append(all.Containers, c.controlPod(Version{}, i).Spec.Containers...)
	}
	return pods.Requests(&all, 1)
}
