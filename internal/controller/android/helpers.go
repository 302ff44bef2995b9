package android

import (
	"path"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/host/redroid"
)

const (
	prepareContainer    = "prepare"
	layerCheckContainer = "check-layer"

	kernelLogVolume = "kmsg"
	kernelLogPipe   = "/run/kmsg/pipe"
	wrapperVolume   = "wrapper"
)

// addHelpers adds the containers that run before and beside Android, which must be the pod's first container. image is
// Dormouse's own.
func addHelpers(pod *corev1.PodSpec, device *v1alpha1.RedroidInstance, image string) {
	spec := &device.Spec
	prepare := helper(image, prepareContainer, "prepare", "--check-binder="+strconv.FormatBool(!spec.DisableBinderCheck))
	pod.InitContainers = []corev1.Container{prepare}
	if !spec.DisableInitWrapper {
		wrapInit(pod)
	}
	if !spec.DisableKmsgRedirect {
		redirectKernelLog(pod, image)
	}
	if spec.BaseMode {
		pod.InitContainers = append(pod.InitContainers, baseMarker(device, image))
	} else {
		pod.InitContainers = append(pod.InitContainers, layerCheck(device, image))
	}
}

// wrapInit mounts Dormouse's wrapper over the image's init, so that Android's kernel settings do not reach the node.
func wrapInit(pod *corev1.PodSpec) {
	folder := addScratchVolume(pod, wrapperVolume, redroid.WrapperDir)
	prepare := &pod.InitContainers[0]
	prepare.Args = append(prepare.Args, "--wrapper="+redroid.WrapperDir)
	prepare.VolumeMounts = append(prepare.VolumeMounts, folder)

	android := &pod.Containers[0]
	android.Env = withEnv([]corev1.EnvVar{{Name: redroid.LibraryVariable, Value: redroid.WrapperDir}}, android.Env)
	android.VolumeMounts = append(android.VolumeMounts, folder, corev1.VolumeMount{
		Name:      wrapperVolume,
		MountPath: redroid.InitPath,
		SubPath:   redroid.WrapperProgram,
	})
}

// redirectKernelLog gives Android a pipe instead of the node's kernel log, and adds a sidecar that prints what it gets.
func redirectKernelLog(pod *corev1.PodSpec, image string) {
	folder := addScratchVolume(pod, kernelLogVolume, path.Dir(kernelLogPipe))
	prepare := &pod.InitContainers[0]
	prepare.Args = append(prepare.Args, "--kmsg="+kernelLogPipe)
	prepare.VolumeMounts = append(prepare.VolumeMounts, folder)

	reader := helper(image, "kmsg", "kmsg", kernelLogPipe)
	reader.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	reader.VolumeMounts = []corev1.VolumeMount{folder}
	pod.InitContainers = append(pod.InitContainers, reader)

	android := &pod.Containers[0]
	android.VolumeMounts = append(android.VolumeMounts, corev1.VolumeMount{
		Name:      kernelLogVolume,
		MountPath: "/dev/kmsg",
		SubPath:   path.Base(kernelLogPipe),
	})
}

// addScratchVolume adds an emptyDir to pod, and returns a mount of it at folder.
func addScratchVolume(pod *corev1.PodSpec, name, folder string) corev1.VolumeMount {
	pod.Volumes = append(pod.Volumes, corev1.Volume{
		Name:         name,
		VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}},
	})
	return corev1.VolumeMount{Name: name, MountPath: folder}
}

// layerCheck returns an init container that mounts the layers as Android will. It gives a clear error for a PVC that
// does not support overlayfs, and for a base that has changed under the layer.
func layerCheck(device *v1alpha1.RedroidInstance, image string) corev1.Container {
	mounts := dataMounts(device, true)
	check := helper(image, layerCheckContainer, "check-layer", mounts[0].MountPath, mounts[1].MountPath)
	if device.Spec.AllowBaseChange {
		check.Args = append(check.Args, "--allow-base-change")
	}
	check.VolumeMounts = mounts
	check.SecurityContext = &corev1.SecurityContext{Privileged: new(true), RunAsUser: new(int64(0)), ReadOnlyRootFilesystem: new(true)}
	return check
}

// baseMarker returns an init container that notes in the base that Android is about to change it.
func baseMarker(device *v1alpha1.RedroidInstance, image string) corev1.Container {
	mounts := dataMounts(device, true)
	marker := helper(image, "mark-base", "mark-base", mounts[0].MountPath)
	marker.VolumeMounts = mounts
	// Android gives the folder to a user of its own.
	marker.SecurityContext.RunAsUser = new(int64(0))
	marker.SecurityContext.Capabilities.Add = []corev1.Capability{"DAC_OVERRIDE"}
	return marker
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
