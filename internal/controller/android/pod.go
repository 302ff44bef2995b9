package android

import (
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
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
	prepareContainer        = "prepare"
	layerCheckContainer     = "check-layer"
	baseVolume, layerVolume = "data-base", "data-diff"
	kernelLogVolume         = "kmsg"
	kernelLogPipe           = "/run/kmsg/pipe"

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
		addHelpers(&pod.Spec, spec, helperImage)
		if !spec.BaseMode {
			pod.Spec.InitContainers = append(pod.Spec.InitContainers, layerCheck(device, helperImage))
		}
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
		ReadinessProbe:  probe(bootCompleted, 10, 3),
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

// addHelpers adds an init container that checks the node, and a sidecar that gives Android a pipe instead of the node's
// kernel log. The pipe is mounted over /dev/kmsg, so the image's entrypoint needs no wrapper.
func addHelpers(pod *corev1.PodSpec, spec *v1alpha1.RedroidInstanceSpec, image string) {
	prepare := helper(image, prepareContainer, "prepare", "--check-binder="+strconv.FormatBool(!spec.DisableBinderCheck))
	if spec.DisableKmsgRedirect {
		if !spec.DisableBinderCheck {
			pod.InitContainers = []corev1.Container{prepare}
		}
		return
	}
	folder := []corev1.VolumeMount{{Name: kernelLogVolume, MountPath: path.Dir(kernelLogPipe)}}
	reader := helper(image, "kmsg", "kmsg", kernelLogPipe)
	prepare.Args = append(prepare.Args, "--kmsg="+kernelLogPipe)
	prepare.VolumeMounts = folder
	reader.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	reader.VolumeMounts = folder
	pod.InitContainers = []corev1.Container{prepare, reader}
	pod.Volumes = append(pod.Volumes, corev1.Volume{
		Name:         kernelLogVolume,
		VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}},
	})
	android := &pod.Containers[0]
	android.VolumeMounts = append(android.VolumeMounts, corev1.VolumeMount{
		Name:      kernelLogVolume,
		MountPath: "/dev/kmsg",
		SubPath:   path.Base(kernelLogPipe),
	})
}

// layerCheck returns an init container that mounts the layers as Android will. It gives a clear error for a PVC that
// does not support overlayfs.
func layerCheck(device *v1alpha1.RedroidInstance, image string) corev1.Container {
	mounts := dataMounts(device, true)
	check := helper(image, layerCheckContainer, "check-layer", mounts[0].MountPath, mounts[1].MountPath)
	check.VolumeMounts = mounts
	check.SecurityContext = &corev1.SecurityContext{Privileged: new(true), RunAsUser: new(int64(0)), ReadOnlyRootFilesystem: new(true)}
	return check
}

// helperResources are set so that a namespace with a ResourceQuota admits the helper containers.
var helperResources = corev1.ResourceRequirements{
	Requests: corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1m"), corev1.ResourceMemory: resource.MustParse("16Mi")},
	Limits:   corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("1"), corev1.ResourceMemory: resource.MustParse("256Mi")},
}

func helper(image, name string, args ...string) corev1.Container {
	return corev1.Container{
		Name:            name,
		Image:           image,
		ImagePullPolicy: corev1.PullIfNotPresent,
		Args:            append([]string{"in-device"}, args...),
		Resources:       *helperResources.DeepCopy(),
		SecurityContext: &corev1.SecurityContext{
			AllowPrivilegeEscalation: new(false),
			ReadOnlyRootFilesystem:   new(true),
			Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
	}
}
