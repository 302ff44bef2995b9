package android

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/host/redroid"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// maxPodBackoff is the longest wait before a finished pod is replaced.
const maxPodBackoff = 5 * time.Minute

// desiredPod describes the pod that a device should have. The zero value means no pod.
type desiredPod struct {
	role     role
	revision string
	// run is the run that has exclusive use of the device's data, or nil.
	run *turn
}

func roleOf(pod *corev1.Pod) role { return role(pod.Labels[labelRole]) }

func (d desiredPod) matches(pod *corev1.Pod) bool {
	return pod != nil && roleOf(pod) == d.role && pod.Labels[labelRevision] == d.revision
}

func (p *devicePass) observePod(ctx context.Context) (err error) {
	p.layerPod, err = p.podNamed(ctx, layerOf(p.device))
	if err != nil {
		return err
	}
	// After an edit of spec.index or of the PVCs, the device's existing pod is still named after the previous layer.
	former, err := p.podNamed(ctx, cmp.Or(p.device.Status.PodName, layerOf(p.device)))
	if err != nil {
		return err
	}
	var owned corev1.PodList
	err = p.Client.List(ctx, &owned, kube.Unsynced,
		client.InNamespace(p.device.Namespace), client.MatchingFields{v1alpha1.LabelDevice: p.device.Name})
	if err != nil {
		return health.Unobserved("its pods", err)
	}
	candidates := []*corev1.Pod{former, p.layerPod}
	for i := range owned.Items {
		candidates = append(candidates, &owned.Items[i])
	}
	candidates = slices.DeleteFunc(candidates, func(pod *corev1.Pod) bool { return pod == nil || !p.Children.Owns(pod) })
	if len(candidates) == 0 {
		return nil
	}
	p.pod = candidates[0]
	if at := slices.IndexFunc(candidates, func(pod *corev1.Pod) bool { return pod.Name != layerOf(p.device) }); at >= 0 {
		p.pod = candidates[at]
	}
	p.podDiagnosis = p.diagnose(p.pod)
	return nil
}

func (p *devicePass) diagnose(pod *corev1.Pod) *health.Problem {
	if pod.DeletionTimestamp != nil || pods.Finished(pod) {
		return nil
	}
	for _, status := range pod.Status.InitContainerStatuses {
		ended := cmp.Or(status.State.Terminated, status.LastTerminationState.Terminated)
		if ended == nil || status.Ready {
			continue
		}
		if problem := p.explainExit(pod, status.Name, ended.ExitCode); problem != nil {
			return problem
		}
	}
	diagnosis := pods.Diagnose([]corev1.Pod{*pod}, p.Now, power.HoldTimeout(p.Object))
	p.RequeueAfter(diagnosis.Recheck)
	switch problem := diagnosis.Problem; {
	case problem == nil || problem.Reason == v1alpha1.ReasonRollingOut:
		return nil
	case problem.Reason == v1alpha1.ReasonProbeFailing:
		return health.Stalled(v1alpha1.ReasonProbeFailing,
			"Android has not booted, with its data on its claim, within %s; see why with: kubectl logs -n %s %s --all-containers",
			power.HoldTimeout(p.Object), pod.Namespace, pod.Name)
	}
	return diagnosis.Problem
}

// explainExit returns the problem that the exit code of an init container stands for, or nil.
func (p *devicePass) explainExit(pod *corev1.Pod, container string, code int32) *health.Problem {
	logs := fmt.Sprintf("kubectl logs -n %s %s -c %s", pod.Namespace, pod.Name, container)
	switch {
	case container == prepareContainer && code == redroid.ExitNoBinder:
		return health.Stalled(v1alpha1.ReasonBinderMissing,
			"node %s has no binderfs, which Android needs; on that node, run: modprobe binder_linux "+
				"(Ubuntu has it in linux-modules-extra; Debian 11 and 12 need another kernel, with CONFIG_ANDROID_BINDERFS); "+
				"or choose other nodes with nodeSelector",
			pod.Spec.NodeName)
	case container == prepareContainer && code == redroid.ExitUnsupportedKernel:
		return health.Stalled(v1alpha1.ReasonKernelUnsupported,
			"Android needs a kernel with IPv6 and 4 KiB pages, which node %s lacks; choose other nodes with nodeSelector; "+
				"for the cause, run: %s",
			pod.Spec.NodeName, logs)
	case container == layerCheckContainer && code == redroid.ExitNoOverlay:
		return health.Stalled(v1alpha1.ReasonLayerUnsupported,
			"the claim %s cannot hold an overlay, so Android would forget everything at each sleep; "+
				"use a claim with a local file system and free space, not NFS; for the cause, run: %s",
			p.device.Spec.DiffDataPVC, logs)
	case container == layerCheckContainer && code == redroid.ExitBaseChanged:
		return health.Stalled(v1alpha1.ReasonBaseChanged,
			"the base %s has changed since this device wrote its layer, so Android would see a mix of old and new files; "+
				"to keep the layer anyway, set allowBaseChange; to empty it, run: dormouse android reset -n %s %s",
			p.device.Spec.SharedDataPVC, pod.Namespace, p.device.Name)
	}
	return nil
}

// wantedPod decides what the device's layer is used for. In order of priority, that is a run that has started, a reset,
// a run whose turn it is, and the device itself.
func (p *devicePass) wantedPod(verdict power.Verdict) (desiredPod, error) {
	if at := slices.IndexFunc(p.turns, func(t turn) bool { return t.waiting == "" && t.need.exclusive() }); at >= 0 {
		run := &p.turns[at]
		wanted := desiredPod{role: rolePrivate, revision: string(run.job.UID), run: run}
		if run.need == needData {
			wanted.role = roleReservation
		}
		return wanted, nil
	}
	inUse := slices.ContainsFunc(p.turns, func(t turn) bool { return t.started })
	switch {
	case p.specProblem != nil:
		return desiredPod{}, nil
	case p.device.Status.ResetRequest != nil && !inUse:
		return desiredPod{role: roleReset, revision: layerOf(p.device)}, nil
	case verdict.Depth != power.DepthRunning:
		return desiredPod{}, nil
	}
	revision, err := children.Digest(podSource(p.device))
	return desiredPod{role: roleDevice, revision: revision}, err
}

// reconcilePod takes one step towards the wanted pod. It returns what that pod is still waiting for, or nil once it is
// ready.
func (p *devicePass) reconcilePod(ctx context.Context, wanted desiredPod) *health.Problem {
	booting := func(message string) *health.Problem {
		if wanted.role == roleReset {
			return health.Waiting(v1alpha1.ReasonResetting, "being reset to its base layer by %s", p.device.Status.ResetRequest.Actor)
		}
		return health.Waiting(v1alpha1.ReasonBooting, "%s", message)
	}
	switch pod := p.pod; {
	case pod != nil && (pod.DeletionTimestamp != nil || !wanted.matches(pod)):
		p.Report.Add(p.Children.Delete(ctx, pod, metav1.DeletePropagationBackground))
		return booting("waiting for its old pod to end")
	case wanted.role == "":
		return p.specProblem
	case pod == nil:
		return cmp.Or(p.createPod(ctx, wanted), booting("Android is booting"))
	case wanted.role == roleReset && pod.Status.Phase == corev1.PodSucceeded:
		p.Event(corev1.EventTypeNormal, "Reset", "reset to its base layer by "+p.device.Status.ResetRequest.Actor)
		waiting := booting("")
		p.device.Status.ResetRequest = nil
		p.device.Status.LastResetTime = new(metav1.NewTime(p.Now).Rfc3339Copy())
		return waiting
	case pods.Finished(pod):
		return p.replaceFinished(ctx, pod)
	}
	p.Report.Add(p.Children.Adopt(ctx, p.pod, children.Policy{}))
	if wanted.role == roleReservation || wanted.role != roleReset && pods.Ready(p.pod) {
		p.device.Status.PodFailures = 0
		return nil
	}
	return cmp.Or(p.podDiagnosis, booting("Android is booting"))
}

func (p *devicePass) createPod(ctx context.Context, wanted desiredPod) *health.Problem {
	if p.specProblem != nil {
		return p.specProblem
	}
	pod := buildPod(p.device, wanted.role, wanted.revision, p.Image)
	err := p.createIfDataUnused(ctx, pod, wanted.run)
	if err == nil {
		p.pod = pod
		return nil
	}
	// A layer that is in use is a problem only if the device is meant to run, so the caller reports that.
	problem, _ := errors.AsType[*health.Problem](err)
	if problem == nil || problem.Reason != v1alpha1.ReasonLayerInUse {
		p.Report.Add(err)
	}
	return problem
}

// replaceFinished deletes a pod that was evicted or that its node rejected, with exponential backoff. It is not needed
// when Android exits, because the kubelet restarts the container.
func (p *devicePass) replaceFinished(ctx context.Context, pod *corev1.Pod) *health.Problem {
	status := &p.device.Status
	backoff := min(time.Second<<min(status.PodFailures, 16), maxPodBackoff)
	if wait := pod.CreationTimestamp.Add(backoff).Sub(p.Now); wait > 0 {
		p.RequeueAfter(wait)
	} else if err := p.Children.Delete(ctx, pod, metav1.DeletePropagationBackground); err != nil {
		p.Report.Add(err)
	} else {
		status.PodFailures++
	}
	return health.Waiting(v1alpha1.ReasonPodFailed,
		"its pod has ended (%s), and is being replaced; see why with: kubectl describe pod -n %s %s",
		cmp.Or(pod.Status.Reason, string(pod.Status.Phase)), pod.Namespace, pod.Name)
}
