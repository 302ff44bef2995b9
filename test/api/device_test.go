//go:build linux

package api

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/host/redroid"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/test/internal/kit"
	"dormouse.dev/dormouse/test/internal/sandbox"
)

func android(t *testing.T) *kit.Space {
	s := shared(t)
	s.Must(s.AllowAndroid(s.Ctx, s.Name))
	return s
}

func devicePods(s *kit.Space, selector client.MatchingLabels) []corev1.Pod {
	var list corev1.PodList
	s.Must(s.List(s.Ctx, &list, client.InNamespace(s.Name), client.HasLabels{v1alpha1.LabelDevice}, selector))
	return list.Items
}

// devicePod waits for a device to have a pod in a role that has yet to start.
func devicePod(s *kit.Space, device, role string) (pod *corev1.Pod) {
	s.T.Helper()
	s.Eventually(func() error {
		found := devicePods(s, client.MatchingLabels{v1alpha1.LabelDevice: device, "dormouse.dev/role": role})
		if len(found) != 1 || found[0].Status.PodIP != "" || pods.Finished(&found[0]) {
			return fmt.Errorf("%s has no new pod in the role %s", device, role)
		}
		pod = &found[0]
		return nil
	})
	return pod
}

func boot(s *kit.Space, device, role string) {
	s.T.Helper()
	s.Must(plane.MarkRunning(s.Ctx, devicePod(s, device, role), sandbox.NextAddress()))
}

func endPod(s *kit.Space, pod *corev1.Pod, phase corev1.PodPhase, reason string) {
	s.T.Helper()
	before := pod.DeepCopy()
	pod.Status.Phase = phase
	pod.Status.Reason = reason
	s.Must(s.Status().Patch(s.Ctx, pod, client.MergeFrom(before)))
}

func TestADevicesPodFollowsItsSpecAndIsReplaced(t *testing.T) {
	s := android(t)
	s.Device("pixel", "index: 0, diffDataPVC: later, adbPort: 6000")
	s.AwaitReady("redroidinstance/pixel", "ClaimNotFound", "later")
	s.Apply(kit.ClaimYAML("later"))
	first := devicePod(s, "pixel", "device")
	s.AwaitReady("redroidinstance/pixel", "Booting")
	s.AwaitField("service/pixel", ".spec.ports[0].port}>{.spec.ports[0].targetPort", "6000>5555")

	endPod(s, first, corev1.PodFailed, "Evicted")
	boot(s, "pixel", "device")
	s.AwaitReady("redroidinstance/pixel", "Booted")
	uid := s.Text(s.Field("pod/"+first.Name, ".metadata.uid"))

	// What is not in the pod does not restart it, and others' annotations on the Service stay.
	s.Kube("annotate", "service/pixel", "theirs=1")
	s.Device("pixel", "index: 0, diffDataPVC: later, service: {annotations: {ours: x}}, allowFrom: [{namespace: ci}]")
	s.AwaitField("service/pixel", ".metadata.annotations.ours}{.metadata.annotations.theirs}{.spec.ports[*].port", "x15555")
	s.AwaitText("networkpolicy/redroid-pixel", ".spec.ingress[0].from", `"ci"`, s.Name, v1alpha1.LabelGateway)
	s.Must(s.FieldIs("pod/"+first.Name, ".metadata.uid", uid)())

	// Beside a policy of the user's, ours would only widen it.
	s.Apply(
		"{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: deny}, spec: {podSelector: {}, policyTypes: [Ingress]}}")
	s.Gone("redroid-pixel", &networkingv1.NetworkPolicy{})

	s.Device("pixel", "index: 5, diffDataPVC: later")
	s.Gone(first.Name, &corev1.Pod{})
	s.Contains(devicePod(s, "pixel", "device").Name, "later-5")
}

func TestWhatAHelperFindsIsReported(t *testing.T) {
	s := android(t)
	for i, c := range []struct {
		container    string
		code         int
		reason, says string
	}{
		{"prepare", redroid.ExitNoBinder, v1alpha1.ReasonBinderMissing, "CONFIG_ANDROID_BINDERFS"},
		{"prepare", redroid.ExitUnsupportedKernel, v1alpha1.ReasonKernelUnsupported, "IPv6 and 4 KiB pages"},
		{"check-layer", redroid.ExitNoOverlay, v1alpha1.ReasonLayerUnsupported, "redroid-data-diff-pvc cannot hold an overlay"},
		{"check-layer", redroid.ExitBaseChanged, v1alpha1.ReasonBaseChanged, "dormouse android reset"},
	} {
		name := fmt.Sprint("pixel-", i)
		s.Device(name, fmt.Sprint("index: ", i))
		s.Kube("patch", "pod", devicePod(s, name, "device").Name, "--subresource=status", "-p", fmt.Sprintf(
			`{"status":{"initContainerStatuses":[{"name":%q,"image":"x","imageID":"x","state":{"terminated":{"exitCode":%d}}}]}}`,
			c.container, c.code))
		s.AwaitReady("redroidinstance/"+name, c.reason, c.says)
	}
}

func TestADeviceRendersInSoftwareByDefault(t *testing.T) {
	s := android(t)
	s.Device("pixel", "index: 0")
	s.Contains(fmt.Sprint(devicePod(s, "pixel", "device").Spec.Containers[0].Args), "androidboot.redroid_gpu_mode=guest")
}

func TestStoppedIsSaidOnlyOnceThePodIsGone(t *testing.T) {
	s := android(t)
	s.Device("pixel", "index: 0")
	pod := devicePod(s, "pixel", "device")
	s.Kube("patch", "pod", pod.Name, "-p", `{"metadata":{"finalizers":["test.invalid/slow"]}}`)
	s.Text(s.Run("suspend", "pixel", "--for=4s", "--wait=false"))
	s.AwaitField("redroidinstance/pixel", ".status.state", "Stopping")
	s.Kube("patch", "pod", pod.Name, "-p", `{"metadata":{"finalizers":null}}`)
	s.AwaitField("redroidinstance/pixel", ".status.state", "Stopped")
	// Nothing but the clock ends the suspension.
	devicePod(s, "pixel", "device")
}

func TestNoTwoDevicesGetOneLayer(t *testing.T) {
	s := android(t)
	s.Device("older", "index: 1, suspend: true")
	s.Device("sleeper", "index: 0, suspend: true")
	s.AwaitReady("redroidinstance/sleeper", "Suspended")
	// Neither age, nor a name that sorts first, nor the owner's having no pod gives it away.
	s.Device("older", "index: 0")
	s.AwaitReady("redroidinstance/older", "DuplicateIndex", "taken by the device sleeper")
	if found := devicePods(s, nil); len(found) > 0 {
		t.Fatalf("there is a pod %s", found[0].Name)
	}
	s.Kube("delete", "device", "sleeper")
	devicePod(s, "older", "device")

	s.Device("swapped", "index: 3, sharedDataPVC: redroid-data-diff-pvc, diffDataPVC: redroid-data-base-pvc")
	s.AwaitReady("redroidinstance/swapped", "ClaimConflict", "the device older")

	// These are younger than the refused device, by the clock or by name, and must not be refused for its sake.
	var rivals []string
	for i := range 8 {
		rivals = append(rivals, kit.ObjectYAML("RedroidInstance", fmt.Sprint("vying-", 8-i), "index: 7"))
	}
	s.Apply(strings.Join(rivals, "---\n"))
	s.Eventually(func() error {
		states := s.Kube("get", "devices", "-o", "wide")
		if strings.Count(states, "is taken by the device vying-") != 7 || len(devicePods(s, nil)) != 2 {
			return errors.New(states)
		}
		return nil
	})
}

func TestTheBaseIsNeverWrittenWhileItIsRead(t *testing.T) {
	s := android(t)
	for round := range 10 {
		claim := fmt.Sprint("base-", round)
		for i, mode := range []string{"false", "true", "false"} {
			s.Device(fmt.Sprintf("d%d-%d", round, i), fmt.Sprintf("index: %d, sharedDataPVC: %s, baseMode: %s", 3*round+i, claim, mode))
		}
		// Its arrival sets all three off at the same moment.
		s.Apply(kit.ClaimYAML(claim))
	}
	check := func() error {
		for round := range 10 {
			base := fmt.Sprintf("android-base-%d-base", round)
			users := devicePods(s, client.MatchingLabels{"dormouse.dev/base": base})
			written := slices.ContainsFunc(users, func(pod corev1.Pod) bool { return pod.Name == base })
			if written && len(users) > 1 {
				t.Fatalf("%s has a writer and %d readers", base, len(users)-1)
			}
			if !written && len(users) < 2 {
				return fmt.Errorf("%s has no writer and %d readers", base, len(users))
			}
		}
		return nil
	}
	s.Eventually(check)
	s.Throughout(time.Second, check)
}

func TestAndroidGivesItsUsersNothingElse(t *testing.T) {
	s := shared(t)
	author := userWith(s, "author", "dormouse-edit")
	editor := userWith(s, "editor", "edit")
	waker := userWith(s, "waker", "dormouse-waker")
	try := func(user client.Client, kind, spec string) error {
		return kit.ApplyYAML(s.Ctx, user, s.Name, kit.ObjectYAML(kind, "try", spec), client.DryRunAll)
	}
	s.Refused(try(editor, "RedroidInstance", "index: 0"), "kubectl label namespace "+s.Name)
	s.Must(s.AllowAndroid(s.Ctx, s.Name))
	s.Eventually(func() error { return try(author, "RedroidInstance", "index: 0") })
	s.Refused(try(editor, "RedroidInstance", "index: 0, image: redroid/redroid-not:1"), "administrator's list")
	s.Refused(try(editor, "RedroidInstance", "index: 0, image: "+kit.StandInImage+"0"), "administrator's list")
	s.Refused(
		try(author, "RedroidInstance", "index: 0, extraEnv: [{name: A, valueFrom: {secretKeyRef: {name: s, key: k}}}]"),
		"Secrets that you cannot read",
	)
	s.Refused(try(author, "RedroidInstance", "index: 0, service: {type: NodePort}, allowFrom: [{cidr: 10.0.0.0/8}]"), "open a port")

	s.Must(try(author, "RedroidTask", onPixel+tool))
	for spec, refusal := range map[string]string{
		onPixel + "serviceAccountName: deployer, " + tool:                                           "service account deployer",
		onPixel + "volumes: [{name: v, hostPath: {path: /}}], " + tool:                              "access to the host",
		onPixel + "integrations: [{name: t, image: t, securityContext: {privileged: true}}]":        "access to the host",
		"instances: [{name: a}, {name: b, volumes: [{name: v, hostPath: {path: /}}]}], " + tool:     "access to the host",
		"instances: [{name: a}, {name: b, volumes: [{name: v, secret: {secretName: s}}]}], " + tool: "Secrets that you cannot read",
	} {
		s.Refused(try(author, "RedroidTask", spec), refusal)
	}
	tasker := userWith(s, "tasker", "{apiGroups: [dormouse.dev], resources: [applications, redroidtasks], verbs: [list, create, patch]}")
	s.Refused(try(tasker, "RedroidTask", onPixel+tool), "redroidinstances/connect")

	jobber := userWith(s, "jobber", "{apiGroups: [dormouse.dev, batch], resources: [applications, jobs], verbs: [list, create, patch]}")
	s.Refused(
		kit.ApplyYAML(s.Ctx, jobber, s.Name,
			`{apiVersion: batch/v1, kind: Job, metadata: {name: forged, labels: {dormouse.dev/task-device: pixel}},
  spec: {template: {spec: {restartPolicy: Never, containers: [{name: c, image: web}]}}}}`),
		"a Job with this label",
	)

	// Pod Security is off here, and still nobody else gets a privileged pod, nor the device's own.
	pod := "{apiVersion: v1, kind: Pod, metadata: {name: mine}, spec: {containers: [{name: c, image: web, securityContext: " +
		"{privileged: %t}}]}}"
	s.Must(kit.ApplyYAML(s.Ctx, editor, s.Name, fmt.Sprintf(pod, false), client.DryRunAll))
	s.Refused(kit.ApplyYAML(s.Ctx, editor, s.Name, fmt.Sprintf(pod, true), client.DryRunAll), "only devices")
	s.Device("pixel", "index: 0")
	theirs := devicePod(s, "pixel", "device")
	theirs.Spec.Containers[0].Image = "mine"
	s.Refused(editor.Update(s.Ctx, theirs), "only devices")

	patch := func(user client.Client, status string) error {
		device := &v1alpha1.RedroidInstance{ObjectMeta: metav1.ObjectMeta{Namespace: s.Name, Name: "pixel"}}
		return user.Status().Patch(s.Ctx, device, client.RawPatch(types.MergePatchType, []byte(`{"status":{`+status+`}}`)))
	}
	reset := `"resetRequest":{"actor":"qa","layer":"` + theirs.Name + `"}`
	s.Must(patch(waker, `"suspended":[{"actor":"qa"}]`))
	s.Refused(patch(waker, reset), "needs the verb delete")
	s.Refused(patch(editor, `"layer":"another"`), "only woken")
	s.Must(patch(editor, reset))
	endPod(s, devicePod(s, "pixel", "reset"), corev1.PodSucceeded, "")
	s.AwaitField("redroidinstance/pixel", ".status.resetRequest}{.status.podName}{.status.state", "Stopped")
}
