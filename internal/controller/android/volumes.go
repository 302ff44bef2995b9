package android

import (
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
)

// mergeByKey returns list with replacements added. Each replaces any item that has the same key.
func mergeByKey[Item corev1.Volume | corev1.VolumeMount](list []Item, key func(Item) string, replacements ...Item) []Item {
	list = slices.Clone(list)
	for _, replacement := range replacements {
		list = append(slices.DeleteFunc(list, func(item Item) bool { return key(item) == key(replacement) }), replacement)
	}
	return list
}

func volumeName(volume corev1.Volume) string { return volume.Name }

func mountPath(mount corev1.VolumeMount) string { return path.Clean(mount.MountPath) }

func configVolume(configMap v1alpha1.ObjectName) string {
	return children.UniqueName(validation.DNS1123LabelMaxLength, "", "cm", string(configMap))
}

// volumesOf returns the volumes that the task itself gives one device's runs.
func volumesOf(task *v1alpha1.RedroidTask, entry v1alpha1.TaskInstance) []corev1.Volume {
	volumes := mergeByKey(task.Spec.Volumes, volumeName, entry.Volumes...)
	for _, tool := range task.Spec.Integrations {
		for _, config := range tool.Configs {
			volumes = mergeByKey(volumes, volumeName, corev1.Volume{
				Name: configVolume(config.ConfigMapName),
				VolumeSource: corev1.VolumeSource{
					ConfigMap: &corev1.ConfigMapVolumeSource{
						LocalObjectReference: corev1.LocalObjectReference{Name: string(config.ConfigMapName)},
					},
				},
			})
		}
	}
	return volumes
}

func mountsOf(tool v1alpha1.Integration, entry v1alpha1.TaskInstance) []corev1.VolumeMount {
	mounts := tool.VolumeMounts
	for _, config := range tool.Configs {
		mounts = mergeByKey(mounts, mountPath, corev1.VolumeMount{
			Name:      configVolume(config.ConfigMapName),
			MountPath: string(config.MountPath),
			SubPath:   config.Key,
			ReadOnly:  true,
		})
	}
	return mergeByKey(mounts, mountPath, entry.VolumeMounts...)
}

// confine restricts a tool's mounts of the data volumes to this device's own layer. They are read-only unless writer is
// true, which means that the run is the layer's only writer. A writer also gets the data at the paths where Android has
// it.
func confine(mounts []corev1.VolumeMount, device *v1alpha1.RedroidInstance, writer bool) []corev1.VolumeMount {
	allowed := dataMounts(device, writer)
	// In base mode there is only the base, and it is the device's own layer.
	own := allowed[len(allowed)-1]
	for i := range mounts {
		mount := &mounts[i]
		if !isData(mount.Name) {
			continue
		}
		limit := own
		if mount.Name == baseVolume {
			limit = allowed[0]
		}
		mount.Name = limit.Name
		mount.ReadOnly = mount.ReadOnly || limit.ReadOnly
		// A subPath cannot contain "..", but a subPathExpr could expand to it. CheckTask rejects those as well.
		mount.SubPathExpr = ""
		if limit.SubPath != "" {
			mount.SubPath = path.Join(limit.SubPath, path.Clean("/"+mount.SubPath))
		}
	}
	if writer {
		return mergeByKey(allowed, mountPath, mounts...)
	}
	return mounts
}
