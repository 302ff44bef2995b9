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

// revisionLabel holds the digest of what a pod or a worker was made from, and serverLabel the UID of the pod that the controllers use.
const revisionLabel, serverLabel = "dormouse.dev/revision", "dormouse.dev/api-server"

// versionLabel is on etcd's claims, so that a backup without status still says what wrote them.
const versionLabel = "dormouse.dev/kubernetes"

var defaultStorage = resource.MustParse("2Gi")

func (c *cluster) recallVersion(ctx context.Context) error {
	if c.Status.K8sVersion != "" {
		return nil
	}
	claim, err := children.Find[corev1.PersistentVolumeClaim](ctx, c.Children, c.controlName(0))
	if claim != nil && versionPattern.MatchString(claim.Labels[versionLabel]) {
		c.Status.K8sVersion = claim.Labels[versionLabel]
		c.Status.ServedVersion = claim.Labels[versionLabel]
	}
	return err
}

// hasStarted reports whether any API server of release has been run.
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

func (c *cluster) applyClaims(ctx context.Context) error {
	storage := cmp.Or(c.Spec.Storage, &v1alpha1.DevenvStorage{})
	size := *cmp.Or(storage.Size, &defaultStorage)
	for i := range c.control {
		claim, err := children.Find[corev1.PersistentVolumeClaim](ctx, c.Children, c.controlName(i))
		if err == nil && claim == nil {
			err = c.missing("PersistentVolumeClaim " + c.controlName(i))
		}
		// The other members of its etcd can do without it.
		if err != nil && len(c.control) > 1 {
			c.Report.Add(err)
			continue
		}
		if err != nil {
			return err
		}
		claim = &corev1.PersistentVolumeClaim{
			ObjectMeta: metav1.ObjectMeta{Name: c.controlName(i), Labels: c.labels(controlPlane)},
			Spec: corev1.PersistentVolumeClaimSpec{
				AccessModes: []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}, StorageClassName: storage.StorageClassName,
				Resources: corev1.VolumeResourceRequirements{Requests: corev1.ResourceList{corev1.ResourceStorage: size}},
			},
		}
		if err := c.Children.Apply(ctx, claim, children.Policy{WriteOnce: true}); err != nil {
			return err
		}
		if c.Status.ServedVersion != "" {
			c.Report.Add(c.Children.Patch(ctx, claim, func() { claim.Labels[versionLabel] = c.Status.K8sVersion }))
		}
		if claim.Status.Phase == corev1.ClaimBound && claim.Spec.Resources.Requests.Storage().Cmp(size) < 0 {
			c.Report.Add(c.Children.Patch(ctx, claim, func() { claim.Spec.Resources.Requests[corev1.ResourceStorage] = size }))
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

// applyPod makes wanted, and reports whether have is it. It ends one that is out of date only if it may.
// The digest is of the user's and the administrator's choices, so that an upgrade of Dormouse restarts nothing.
func (c *cluster) applyPod(ctx context.Context, have, wanted *corev1.Pod, release Version, mayEnd bool) (current bool, err error) {
	choices := struct {
		Image, Etcd, Lifetime string
		Nodes                 map[string]string
	}{Image: c.imageOf(release, "kube-apiserver"), Etcd: c.imageOf(release, "etcd"), Nodes: wanted.Spec.NodeSelector}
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
	if have != nil && (pods.Finished(have) || !current && mayEnd) {
		return false, c.Children.Delete(ctx, have, metav1.DeletePropagationBackground)
	}
	return current, c.Children.Apply(ctx, wanted, children.Policy{WriteOnce: true})
}

// applyControlPlane replaces pods one at a time, and reports whether all are ready with release.
func (c *cluster) applyControlPlane(ctx context.Context, release Version) (done bool) {
	unready := func(pod *corev1.Pod) bool { return pod == nil || !pods.Ready(pod) }
	whole := !slices.ContainsFunc(c.control, unready)
	done = true
	for i, have := range c.control {
		current, err := c.applyPod(ctx, have, c.controlPod(release, i), release, whole && done || unready(have))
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

func (c *cluster) diagnose(pod *corev1.Pod, otherwise string) *health.Problem {
	if pod != nil {
		diagnosis := pods.Diagnose([]corev1.Pod{*pod}, c.Now, power.HoldTimeout(c.Devenv))
		// Every API server fails its probe at first.
		c.RequeueAfter(diagnosis.Recheck)
		if diagnosis.Problem != nil && diagnosis.Problem.Reason != v1alpha1.ReasonRollingOut {
			return diagnosis.Problem
		}
	}
	return health.Waiting(v1alpha1.ReasonBooting, "%s", otherwise)
}

// applyControllers runs them at the version that every API server has reached, since none may be newer than its server.
func (c *cluster) applyControllers(ctx context.Context, server *corev1.Pod) error {
	have := c.controllers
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
	if current, err := c.applyPod(ctx, have, wanted, release, true); err != nil || current && pods.Ready(have) {
		return err
	}
	return c.diagnose(have, "its controllers are starting")
}

// noteControlPlane keeps what was last seen of a pod that sleeps.
func (c *cluster) noteControlPlane() {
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

// requests leaves the workers out, as each Instance counts for itself.
func (c *cluster) requests() corev1.ResourceList {
	all := c.controllersPod(Version{}, "").Spec
	for i := range c.control {
		all.Containers = append(all.Containers, c.controlPod(Version{}, i).Spec.Containers...)
	}
	return pods.Requests(&all, 1)
}
