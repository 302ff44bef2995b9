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
)

// role is what a device's pod is for. A device has at most one pod at a time.
type role string

const (
	// roleDevice is Android, behind the device's Service.
	roleDevice role = "device"
	// rolePrivate is Android for one run of a task.
	rolePrivate role = "private"
	// roleReservation never runs. It holds the layer's name while a task's own pod writes the layer.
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

	// stopSeconds is short since a wake may be waiting, and Android's init ignores the request to stop when it is privileged.
	stopSeconds = 5
	// bootSeconds is when the kubelet gives a boot up, and tries again.
	bootSeconds = 900

	bootCompleted = `[ "$(/system/bin/getprop sys.boot_completed)" = 1 ]`
	// Android carries on if it cannot mount its layers, and then writes to its container, which a sleep deletes.
	dataMounted = `/system/bin/grep -q ' /data overlay ' /proc/mounts`
	// Installs can fail for a moment after that. Before Android 9, pm needs an environment that a probe lacks.
	packagesReady = `{ [ "$(/system/bin/getprop ro.build.version.sdk)" -lt 28 ] || PATH=/system/bin /system/bin/pm path android; }`
)

func selectorOf(device *v1alpha1.RedroidInstance, as role) labels.Set {
	return labels.Set{v1alpha1.LabelDevice: device.Name, labelRole: string(as)}
}

// podLabels leaves out the revision, so that they hold for every pod in that role.
func podLabels(device *v1alpha1.RedroidInstance, as role) labels.Set {
	fixed := labels.Merge(children.StandardLabels(device.Name, "android"), labels.Set{v1alpha1.LabelManagedBy: v1alpha1.ManagedBy})
	return labels.Merge(fixed, labels.Merge(selectorOf(device, as), layerLabels(device)))
}

// podSource is the part of a spec that goes into the pod. Its digest is the pod's revision,
// so a new release of Dormouse, which may build pods differently, restarts no device.
func podSource(device *v1alpha1.RedroidInstance) *v1alpha1.RedroidInstanceSpec {
	spec := device.Spec
	spec.PowerSpec = v1alpha1.PowerSpec{}
	spec.Service = v1alpha1.DeviceService{}
	spec.ADBPort = 0
	spec.AllowFrom = nil
	return &spec
}

// buildPod returns the device's pod in a role. helperImage is Dormouse's own.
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
		// Android's files belong to many users, and some lie in sticky folders.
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
	return pod
}

// androidOf is the container as redroid's documentation has it: privileged, which also
// gives it the node's GPU, with the image's own entrypoint, and with its settings as arguments.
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

// withEnv returns ours, less what theirs sets too, and then theirs.
func withEnv(ours, theirs []corev1.EnvVar) []corev1.EnvVar {
	return append(slices.DeleteFunc(ours, func(own corev1.EnvVar) bool {
		return slices.ContainsFunc(theirs, func(e corev1.EnvVar) bool { return e.Name == own.Name })
	}), theirs...)
}

func bootArguments(spec *v1alpha1.RedroidInstanceSpec) (args []string) {
	text := func(name string, value v1alpha1.BootValue) {
		if value != "" {
			// The kubelet would expand $(NAME), which is meant only for extraArgs.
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
	text("use_redroid_overlayfs", map[bool]v1alpha1.BootValue{false: "1", true: "0"}[spec.BaseMode])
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

// addHelpers checks the node before Android starts, and gives Android a pipe in place of the node's
// kernel log. A mount does that with no wrapper around init, so the image's entrypoint stays as it is.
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

// layerCheck mounts the layers as Android will, so that a claim which cannot hold one is reported as that.
func layerCheck(device *v1alpha1.RedroidInstance, image string) corev1.Container {
	mounts := dataMounts(device, true)
	check := helper(image, layerCheckContainer, "check-layer", mounts[0].MountPath, mounts[1].MountPath)
	check.VolumeMounts = mounts
	check.SecurityContext = &corev1.SecurityContext{Privileged: new(true), RunAsUser: new(int64(0)), ReadOnlyRootFilesystem: new(true)}
	return check
}

// helperResources let a namespace with a quota admit the helpers.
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
