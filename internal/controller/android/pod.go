package android

import (
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// role is what a device's pod is for. A device has at most one pod at a time.
type role string

const (
	// roleDevice is Android, behind the device's Service.
	roleDevice role = "device"
	// rolePrivate is Android for one run of a task.
	rolePrivate role = "private"
	// roleReservation never runs. It only occupies the layer's pod name while a task's own pod writes to the layer.
	roleReservation role = "reservation"
	// roleReset empties the layer.
	roleReset role = "reset"
)

const (
	labelRole = "dormouse.dev/role"
	// labelRevision tells whether a pod is the one that is wanted now.
	labelRevision = "dormouse.dev/revision"

	adbdPort                = 5555
	androidContainer        = "redroid"
	baseVolume, layerVolume = "data-base", "data-diff"

	// stopSeconds is the termination grace period. It is short because a wake may be waiting, and because Android's
	// init ignores the request to stop when it is privileged.
	stopSeconds = 5
	// bootSeconds is how long Android may take to boot before the kubelet restarts it.
	bootSeconds = 900

	bootCompleted = `[ "$(/system/bin/getprop sys.boot_completed)" = 1 ]`
	// If Android cannot mount its layers it boots anyway, and writes to the container's file system, which is lost at
	// the next sleep.
	dataMounted = `/system/bin/grep -q ' /data overlay ' /proc/mounts`
	// Installing an app can fail for a moment after the boot, so also wait for the package manager. Skip that before
	// Android 9, where pm needs environment variables that a probe lacks.
	packagesReady = `{ [ "$(/system/bin/getprop ro.build.version.sdk)" -lt 28 ] || PATH=/system/bin /system/bin/pm path android; }`
	// A 32-bit Android program aborts if its process ID is over 65535. The image would lower the whole node's limit,
	// which the wrapper of init prevents. So the readiness probe restarts the container's own counter in good time.
	// The braces keep the kubelet from turning "$$" into "$".
	keepProcessIDsLow = `[ "${$}" -lt 50000 ] || echo 300 > /proc/sys/kernel/ns_last_pid`
)

func selectorOf(device *v1alpha1.RedroidInstance, as role) labels.Set {
	return labels.Set{v1alpha1.LabelDevice: device.Name, labelRole: string(as)}
}

// podLabels returns the labels that every pod of the device has in that role. They do not include the revision.
func podLabels(device *v1alpha1.RedroidInstance, as role) labels.Set {
	fixed := labels.Merge(children.StandardLabels(device.Name, "android"), labels.Set{v1alpha1.LabelManagedBy: v1alpha1.ManagedBy})
	return labels.Merge(fixed, labels.Merge(selectorOf(device, as), layerLabels(device)))
}

// podSource returns the part of the spec that affects the pod. The pod's revision is the digest of this instead of the
// pod itself, so that upgrading Dormouse restarts no device.
func podSource(device *v1alpha1.RedroidInstance) *v1alpha1.RedroidInstanceSpec {
	spec := device.Spec
	spec.PowerSpec = v1alpha1.PowerSpec{}
	spec.Service = v1alpha1.DeviceService{}
	spec.ADBPort = 0
	spec.AllowFrom = nil
	return &spec
}

// buildPod returns the device's pod in a role. helperImage is Dormouse's own image.
func buildPod(device *v1alpha1.RedroidInstance, as role, revision, helperImage string) *corev1.Pod {
	spec := device.Spec.DeepCopy()
	pod := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name:   layerOf(device),
			Labels: labels.Merge(podLabels(device, as), labels.Set{labelRevision: revision}),
		},
		Spec: corev1.PodSpec{
			Hostname:                      device.Name,
			AutomountServiceAccountToken:  new(false),
			EnableServiceLinks:            new(false),
			TerminationGracePeriodSeconds: new(int64(stopSeconds)),
			NodeSelector:                  spec.NodeSelector,
			Tolerations:                   spec.Tolerations,
			Affinity:                      spec.Affinity,
			ImagePullSecrets:              spec.ImagePullSecrets,
		},
	}
	switch as {
	case roleReservation:
		pod.Spec.SchedulingGates = []corev1.PodSchedulingGate{{Name: "dormouse.dev/reservation"}}
		pod.Spec.Containers = []corev1.Container{helper(helperImage, "never-run")}
	case roleReset:
		mount := dataMounts(device, true)[1]
		reset := helper(helperImage, "reset", "empty", mount.MountPath)
		// Android's files belong to many users, and some are in directories with the sticky bit.
		reset.SecurityContext.RunAsUser = new(int64(0))
		reset.SecurityContext.Capabilities.Add = []corev1.Capability{"DAC_OVERRIDE", "FOWNER"}
		reset.VolumeMounts = []corev1.VolumeMount{mount}
		pod.Spec.RestartPolicy = corev1.RestartPolicyOnFailure
		pod.Spec.Containers = []corev1.Container{reset}
		pod.Spec.Volumes = dataVolumes(device)[1:]
	default:
		pod.Spec.Containers = []corev1.Container{androidOf(device)}
		pod.Spec.Volumes = dataVolumes(device)
		addHelpers(&pod.Spec, device, helperImage)
	}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		if container.Image == helperImage {
			pods.MatchArchitecture(&pod.Spec, helperImage)
		}
	}
	return pod
}

// androidOf returns the Android container as redroid's documentation describes it. It is privileged, which also gives
// it the node's GPU. It keeps the image's entrypoint, and gets its settings as arguments.
func androidOf(device *v1alpha1.RedroidInstance) corev1.Container {
	spec := device.Spec.DeepCopy()
	probe := func(script string, period, failures int32) *corev1.Probe {
		return &corev1.Probe{
			ProbeHandler:  corev1.ProbeHandler{Exec: &corev1.ExecAction{Command: []string{"/system/bin/sh", "-c", script}}},
			PeriodSeconds: period, TimeoutSeconds: 10, FailureThreshold: failures,
		}
	}
	started := bootCompleted + " && " + packagesReady
	if !spec.BaseMode {
		started += " && " + dataMounted
	}
	return corev1.Container{
		Name:            androidContainer,
		Image:           spec.Image,
		ImagePullPolicy: spec.ImagePullPolicy,
		Args:            bootArguments(spec),
		Resources:       spec.Resources,
		Env:             withEnv([]corev1.EnvVar{{Name: "INSTANCE_INDEX", Value: strconv.Itoa(int(spec.Index))}}, spec.ExtraEnv),
		Ports:           []corev1.ContainerPort{{Name: "adb", ContainerPort: adbdPort, Protocol: corev1.ProtocolTCP}},
		SecurityContext: &corev1.SecurityContext{Privileged: new(true)},
		VolumeMounts:    dataMounts(device, true),
		StartupProbe:    probe(started, 1, bootSeconds),
		ReadinessProbe:  probe(keepProcessIDsLow+"; "+bootCompleted, 10, 3),
	}
}

// withEnv returns defaults followed by overrides. It leaves out a default that overrides also sets.
func withEnv(defaults, overrides []corev1.EnvVar) []corev1.EnvVar {
	overridden := func(variable corev1.EnvVar) bool {
		return slices.ContainsFunc(overrides, func(e corev1.EnvVar) bool { return e.Name == variable.Name })
	}
	return append(slices.DeleteFunc(defaults, overridden), overrides...)
}

func bootArguments(spec *v1alpha1.RedroidInstanceSpec) (args []string) {
	text := func(name string, value v1alpha1.BootValue) {
		if value != "" {
			// Escape "$", because the kubelet would expand $(NAME). Only extraArgs is meant to allow that.
			args = append(args, "androidboot."+name+"="+strings.ReplaceAll(string(value), "$", "$$"))
		}
	}
	number := func(name string, value int32) {
		if value != 0 {
			text(name, v1alpha1.BootValue(strconv.Itoa(int(value))))
		}
	}
	text("redroid_gpu_mode", v1alpha1.BootValue(spec.GPUMode))
	text("use_memfd", "1")
	if spec.BaseMode {
		text("use_redroid_overlayfs", "0")
	} else {
		text("use_redroid_overlayfs", "1")
	}
	text("redroid_gpu_node", v1alpha1.BootValue(spec.GPUNode))
	number("redroid_width", spec.Screen.Width)
	number("redroid_height", spec.Screen.Height)
	number("redroid_dpi", spec.Screen.DPI)
	number("redroid_fps", spec.Screen.FPS)
	number("redroid_net_ndns", int32(len(spec.Network.DNS)))
	for i, server := range spec.Network.DNS {
		text("redroid_net_dns"+strconv.Itoa(i+1), server)
	}
	proxy := spec.Network.Proxy
	text("redroid_net_proxy_type", v1alpha1.BootValue(proxy.Type))
	text("redroid_net_proxy_host", proxy.Host)
	number("redroid_net_proxy_port", proxy.Port)
	text("redroid_net_proxy_exclude_list", proxy.ExcludeList)
	text("redroid_net_proxy_pac", proxy.PAC)
	return append(args, spec.ExtraArgs...)
}

// dataVolumes returns the base and, unless in base mode, the claim with the device's own layer.
func dataVolumes(device *v1alpha1.RedroidInstance) (volumes []corev1.Volume) {
	for i, claim := range claimsOf(device) {
		volumes = append(volumes, corev1.Volume{
			Name:         []string{baseVolume, layerVolume}[i],
			VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim}},
		})
	}
	return volumes
}

// dataMounts mounts dataVolumes where the image looks for them. Only the device's own layer can be writable.
func dataMounts(device *v1alpha1.RedroidInstance, writable bool) []corev1.VolumeMount {
	if device.Spec.BaseMode {
		return []corev1.VolumeMount{{Name: baseVolume, MountPath: "/data", ReadOnly: !writable}}
	}
	return []corev1.VolumeMount{
		{Name: baseVolume, MountPath: "/data-base", ReadOnly: true},
		{Name: layerVolume, MountPath: "/data-diff", SubPath: strconv.Itoa(int(device.Spec.Index)), ReadOnly: !writable},
	}
}
