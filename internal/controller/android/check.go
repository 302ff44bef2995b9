package android

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/jobs"
)

// CheckTask returns the mistakes in task that its schema cannot catch. It needs no cluster.
func CheckTask(task *v1alpha1.RedroidTask) []*health.Problem {
	spec := &task.Spec
	_, zone := power.LoadZone("spec.timezone", spec.Timezone)
	problems := []*health.Problem{zone}
	if spec.Schedule != "" {
		problems = append(problems, jobs.CheckSchedule("spec.schedule", spec.Schedule))
	}
	if _, err := metav1.LabelSelectorAsSelector(spec.InstanceSelector); err != nil {
		problems = append(problems, health.Stalled(v1alpha1.ReasonInvalidSelector, "spec.instanceSelector: %v", err))
	}
	entries := spec.Instances
	if spec.InstanceSelector != nil {
		entries = append(slices.Clone(entries), v1alpha1.TaskInstance{})
	}
	for _, entry := range entries {
		if found := checkVolumes(task, entry); len(found) > 0 {
			return health.Found(append(problems, found...)...)
		}
	}
	return health.Found(problems...)
}

func isData(volume string) bool { return volume == baseVolume || volume == layerVolume }

func checkVolumes(task *v1alpha1.RedroidTask, entry v1alpha1.TaskInstance) (problems []*health.Problem) {
	add := func(message string) {
		problems = append(problems, health.Stalled(v1alpha1.ReasonInvalidVolume, "%s", message))
	}
	volumes := volumesOf(task, entry)
	if at := slices.IndexFunc(volumes, func(v corev1.Volume) bool { return isData(v.Name) }); at >= 0 {
		add(fmt.Sprintf("volumes: the name %s stands for the device's own data; rename this volume, or remove it to mount that",
			volumes[at].Name))
	}
	for i, tool := range task.Spec.Integrations {
		for _, mount := range mountsOf(tool, entry) {
			field := fmt.Sprintf("spec.integrations[%d].volumeMounts", i)
			if slices.ContainsFunc(entry.VolumeMounts, func(m corev1.VolumeMount) bool { return m.MountPath == mount.MountPath }) {
				field = fmt.Sprintf("spec.instances[%s].volumeMounts", entry.Name)
			}
			switch {
			case isData(mount.Name) && (mount.SubPathExpr != "" || slices.Contains(strings.Split(mount.SubPath, "/"), "..")):
				add(fmt.Sprintf("%s: %s is already the device's own folder, and takes no subPathExpr and no \"..\"", field, mount.Name))
			case !isData(mount.Name) && !slices.ContainsFunc(volumes, func(v corev1.Volume) bool { return v.Name == mount.Name }):
				add(fmt.Sprintf("%s: no volume is called %q; declare it in spec.volumes, or mount %s for the device's own layer",
					field, mount.Name, layerVolume))
			}
		}
	}
	return problems
}

// checkSources returns a problem if a run on the named device refers to a PVC, a ConfigMap or a key that does not
// exist, or would write to a PVC that devices use.
func (p *taskPass) checkSources(ctx context.Context, device string) error {
	for _, volume := range volumesOf(p.task, entryFor(p.task, device)) {
		var err error
		if claim := volume.PersistentVolumeClaim; claim != nil {
			err = checkClaim(ctx, p.Client, p.task.Namespace, claim.ClaimName)
			if err == nil && !claim.ReadOnly && len(devicesOnClaim(ctx, p.Client, p.task.Namespace, claim.ClaimName)) > 0 {
				err = health.Stalled(v1alpha1.ReasonInvalidVolume,
					"the volume %s would write the claim %s under its devices; "+
						"make it readOnly, or mount %s with suspendInstance and android: None",
					volume.Name, claim.ClaimName, layerVolume)
			}
		} else if source := volume.ConfigMap; source != nil && !ptr.Deref(source.Optional, false) {
			_, err = p.keysOf(ctx, source.Name)
		}
		if err != nil {
			return err
		}
	}
	for _, tool := range p.task.Spec.Integrations {
		for _, config := range tool.Configs {
			// For a missing key, the kubelet would silently mount an empty directory.
			if keys, err := p.keysOf(ctx, string(config.ConfigMapName)); err == nil && !slices.Contains(keys, config.Key) {
				return health.Stalled(v1alpha1.ReasonConfigMapNotFound, "the ConfigMap %s has no key %s; add it, or name another",
					config.ConfigMapName, config.Key)
			}
		}
	}
	return nil
}

// configKeys is what one pass has read of a ConfigMap.
type configKeys struct {
	keys []string
	err  error
}

// keysOf returns the keys of a ConfigMap. It reads from the API server, once per pass, so that the cache need not have
// every ConfigMap of the cluster.
func (p *taskPass) keysOf(ctx context.Context, name string) ([]string, error) {
	read, known := p.configMaps[name]
	if !known {
		var configMap corev1.ConfigMap
		err := p.Client.Live.Get(ctx, client.ObjectKey{Namespace: p.task.Namespace, Name: name}, &configMap)
		if client.IgnoreNotFound(err) != nil {
			read.err = health.Unobserved("ConfigMap "+name, err)
		} else if err != nil {
			read.err = health.Stalled(v1alpha1.ReasonConfigMapNotFound,
				"there is no ConfigMap %s in this namespace; create it, or name another",
				name)
		}
		read.keys = slices.AppendSeq(slices.Collect(maps.Keys(configMap.Data)), maps.Keys(configMap.BinaryData))
		p.configMaps[name] = read
	}
	if read.err != nil {
		p.RequeueAfter(configRecheck)
	}
	return read.keys, read.err
}
