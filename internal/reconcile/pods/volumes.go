package pods

import (
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
)

// LastingVolume describes a volume that spec's pods can write to and that outlives them, such as "claim db".
// It returns "" if there is none. A pod and its replacement would both write to such a volume.
func LastingVolume(spec *corev1.PodSpec) string {
	for _, volume := range spec.Volumes {
		claim := volume.PersistentVolumeClaim
		switch {
		case claim != nil && !claim.ReadOnly:
			return "claim " + claim.ClaimName
		case claim == nil && !isScratch(volume) && !isReadOnly(volume):
			return "volume " + volume.Name
		}
	}
	return ""
}

// ScratchVolumes names the volumes whose data is deleted with the pod.
func ScratchVolumes(spec *corev1.PodSpec) (names []string) {
	for _, volume := range spec.Volumes {
		if isScratch(volume) {
			names = append(names, volume.Name)
		}
	}
	return names
}

// isScratch includes a volume with no source, which the API server turns into an emptyDir.
func isScratch(volume corev1.Volume) bool {
	return volume.EmptyDir != nil || volume.Ephemeral != nil || volume.VolumeSource == corev1.VolumeSource{}
}

func isReadOnly(volume corev1.Volume) bool {
	if volume.CSI != nil {
		return volume.CSI.ReadOnly != nil && *volume.CSI.ReadOnly
	}
	return volume.ConfigMap != nil ||
		volume.Secret != nil ||
		volume.Projected != nil ||
		volume.DownwardAPI != nil ||
		volume.Image != nil
}

// ScaleDownDeletesClaims reports whether Kubernetes deletes the claims of set's pods when it is scaled down.
func ScaleDownDeletesClaims(set *appsv1.StatefulSet) bool {
	policy := set.Spec.PersistentVolumeClaimRetentionPolicy
	return policy != nil &&
		policy.WhenScaled == appsv1.DeletePersistentVolumeClaimRetentionPolicyType &&
		len(set.Spec.VolumeClaimTemplates) > 0
}
