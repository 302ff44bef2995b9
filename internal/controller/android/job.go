package android

import (
	"path"
	"slices"
	"strconv"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/jobs"
)

const (
	// maxCronJobName leaves room for what a CronJob adds to name its Jobs.
	maxCronJobName      = 52
	defaultHistoryLimit = 3
	adbServerPort       = 5037

	// connectFirst takes the tool's command as its arguments, so the shell never reads that as a script.
	connectFirst = `adb connect "$ADB_ADDRESS" >&2; exec "$@"`
)

// JobName names the Job of a task with no schedule. It changes with the task's run annotation, which is how a new value runs it again.
func JobName(task *v1alpha1.RedroidTask, device string) string {
	return children.UniqueName(validation.DNS1123LabelMaxLength, task.Annotations[v1alpha1.AnnotationRun], task.Name, device)
}

func cronJobName(task *v1alpha1.RedroidTask, device string) string {
	return children.UniqueName(maxCronJobName, "", task.Name, device)
}

func entryFor(task *v1alpha1.RedroidTask, device string) v1alpha1.TaskInstance {
	if at := slices.IndexFunc(task.Spec.Instances, func(entry v1alpha1.TaskInstance) bool { return entry.Name == device }); at >= 0 {
		return task.Spec.Instances[at]
	}
	return v1alpha1.TaskInstance{Name: device}
}

// buildJobTemplate returns a run of task against device. It is suspended, until the device starts it.
// helperImage is Dormouse's own.
func buildJobTemplate(task *v1alpha1.RedroidTask, device *v1alpha1.RedroidInstance, helperImage string) *batchv1.JobTemplateSpec {
	spec := &task.Spec
	needed := needOf(&task.Spec)
	marks := labels.Merge(children.StandardLabels(task.Name, "android-task"), labels.Set{
		v1alpha1.LabelManagedBy:  v1alpha1.ManagedBy,
		v1alpha1.LabelTask:       task.Name,
		v1alpha1.LabelTaskDevice: device.Name,
		labelNeed:                string(needed),
	})
	pod := corev1.PodSpec{
		RestartPolicy:      corev1.RestartPolicyNever,
		EnableServiceLinks: new(false),
		ServiceAccountName: string(spec.ServiceAccountName),
		NodeSelector:       device.Spec.NodeSelector,
		Tolerations:        device.Spec.Tolerations,
		ImagePullSecrets:   slices.Clone(device.Spec.ImagePullSecrets),
	}
	if affinity := device.Spec.Affinity; affinity != nil && affinity.NodeAffinity != nil {
		// The rest of it may be what keeps devices apart, and would keep the run from its own.
		pod.Affinity = &corev1.Affinity{NodeAffinity: affinity.NodeAffinity}
	}
	for _, secret := range spec.ImagePullSecrets {
		if !slices.Contains(pod.ImagePullSecrets, secret) {
			pod.ImagePullSecrets = append(pod.ImagePullSecrets, secret)
		}
	}
	entry := entryFor(task, device.Name)
	for i, tool := range spec.Integrations {
		container := buildTool(tool, device, needed, adbServerPort+i)
		container.VolumeMounts = confine(mountsOf(tool, entry), device, needed == needData)
		pod.Containers = append(pod.Containers, container)
	}
	if spec.LocalADB && needed != needData {
		pod.InitContainers = []corev1.Container{forwarder(helperImage, addressFor(device, needed))}
	}
	// Only what is mounted is kept, so that a run is not tied to the node of a claim that it does not use.
	pod.Volumes = slices.DeleteFunc(override(volumesOf(task, entry), volumeName, dataVolumes(device)...), func(volume corev1.Volume) bool {
		return !slices.ContainsFunc(pod.Containers, func(c corev1.Container) bool {
			return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume.Name })
		})
	})
	if needed.exclusive() {
		marks = labels.Merge(marks, layerLabels(device))
	}
	return (&batchv1.JobTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: marks}, Spec: batchv1.JobSpec{
		Suspend: new(true), BackoffLimit: &spec.BackoffLimit, ActiveDeadlineSeconds: spec.ActiveDeadlineSeconds,
		// A retry must not overlap the pod that it replaces.
		PodReplacementPolicy: new(batchv1.Failed),
		Template:             corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: marks}, Spec: pod},
	}}).DeepCopy()
}

// addressFor returns where a run's tools reach Android.
func addressFor(device *v1alpha1.RedroidInstance, needed need) string {
	if needed == needPrivate {
		return addressOf(device, rolePrivate)
	}
	return addressOf(device, roleDevice)
}

// forwarder is a sidecar that offers address on the pod's loopback. The tools start once it listens.
func forwarder(image, address string) corev1.Container {
	container := helper(image, "dormouse-local-adb", "forward-adb", address)
	container.RestartPolicy = new(corev1.ContainerRestartPolicyAlways)
	container.StartupProbe = &corev1.Probe{
		ProbeHandler: corev1.ProbeHandler{
			Exec: &corev1.ExecAction{Command: []string{"/usr/bin/dormouse", "in-device", "check-forwarding"}},
		},
		PeriodSeconds: 1, TimeoutSeconds: 5, FailureThreshold: 60,
	}
	return container
}

func buildTool(tool v1alpha1.Integration, device *v1alpha1.RedroidInstance, needed need, serverPort int) corev1.Container {
	container := corev1.Container{
		Name: tool.Name, Image: tool.Image, ImagePullPolicy: tool.ImagePullPolicy, Command: tool.Command, Args: tool.Args,
		WorkingDir: tool.WorkingDir, SecurityContext: tool.SecurityContext, Resources: tool.Resources,
	}
	env := []corev1.EnvVar{
		{Name: "INSTANCE_NAME", Value: device.Name},
		{Name: "INSTANCE_INDEX", Value: strconv.Itoa(int(device.Spec.Index))},
	}
	if needed != needData {
		address := addressFor(device, needed)
		env = append(env, corev1.EnvVar{Name: "ADB_ADDRESS", Value: address}, corev1.EnvVar{Name: "ANDROID_SERIAL", Value: address})
		// Tools share their pod's network, and an adb server ends with the container that started it.
		env = append(env, corev1.EnvVar{Name: "ANDROID_ADB_SERVER_PORT", Value: strconv.Itoa(serverPort)})
		if tool.ADBConnect {
			container.Command = append([]string{"/bin/sh", "-c", connectFirst, "sh"}, tool.Command...)
		}
	}
	container.Env = withEnv(env, tool.Env)
	return container
}

// override returns list with each of winners in place of the item that has its key.
func override[Item corev1.Volume | corev1.VolumeMount](list []Item, key func(Item) string, winners ...Item) []Item {
	list = slices.Clone(list)
	for _, winner := range winners {
		list = append(slices.DeleteFunc(list, func(item Item) bool { return key(item) == key(winner) }), winner)
	}
	return list
}

func volumeName(volume corev1.Volume) string    { return volume.Name }
func mountPath(mount corev1.VolumeMount) string { return path.Clean(mount.MountPath) }

func configVolume(configMap v1alpha1.ObjectName) string {
	return children.UniqueName(validation.DNS1123LabelMaxLength, "", "cm", string(configMap))
}

// volumesOf returns the volumes that the task itself gives one device's runs.
func volumesOf(task *v1alpha1.RedroidTask, entry v1alpha1.TaskInstance) []corev1.Volume {
	volumes := override(task.Spec.Volumes, volumeName, entry.Volumes...)
	for _, tool := range task.Spec.Integrations {
		for _, config := range tool.Configs {
			volumes = override(volumes, volumeName, corev1.Volume{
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
		mounts = override(mounts, mountPath, corev1.VolumeMount{
			Name:      configVolume(config.ConfigMapName),
			MountPath: string(config.MountPath),
			SubPath:   config.Key,
			ReadOnly:  true,
		})
	}
	return override(mounts, mountPath, entry.VolumeMounts...)
}

// confine keeps a tool's mounts of the device's data to that device's layer, and read-only unless the
// run is that layer's one writer. Such a run also gets the data where Android would have it.
func confine(mounts []corev1.VolumeMount, device *v1alpha1.RedroidInstance, writer bool) []corev1.VolumeMount {
	allowed := dataMounts(device, writer)
	// In base mode there is only the base, and it is the device's own layer.
	own := allowed[len(allowed)-1]
	for i := range mounts {
		mount := &mounts[i]
		limit, isData := map[string]corev1.VolumeMount{baseVolume: allowed[0], layerVolume: own}[mount.Name]
		if !isData {
			continue
		}
		mount.Name = limit.Name
		mount.ReadOnly = mount.ReadOnly || limit.ReadOnly
		// A subPath cannot hold "..", but an expression could expand to one. Check refuses those.
		mount.SubPathExpr = ""
		if limit.SubPath != "" {
			mount.SubPath = path.Join(limit.SubPath, path.Clean("/"+mount.SubPath))
		}
	}
	if writer {
		return override(allowed, mountPath, mounts...)
	}
	return mounts
}

// stampedTemplate is buildJobTemplate with its digest, by which a Job that has yet to start is known to be stale.
func stampedTemplate(task *v1alpha1.RedroidTask, device *v1alpha1.RedroidInstance, helperImage string) (*batchv1.JobTemplateSpec, error) {
	template := buildJobTemplate(task, device, helperImage)
	digest, err := children.Digest(template)
	template.Annotations = map[string]string{jobs.DigestAnnotation: digest}
	return template, err
}

func stale(job *batchv1.Job, template *batchv1.JobTemplateSpec) bool {
	return !turnOf(job).started && !jobs.Ended(job) && job.Annotations[jobs.DigestAnnotation] != template.Annotations[jobs.DigestAnnotation]
}

func buildCronJob(task *v1alpha1.RedroidTask, device *v1alpha1.RedroidInstance, template *batchv1.JobTemplateSpec) *batchv1.CronJob {
	spec := task.Spec.DeepCopy()
	// The latest Job is kept until its result has been recorded. With a limit of zero, the task removes it then.
	history := func(limit *int32) *int32 { return new(max(ptr.Deref(limit, defaultHistoryLimit), 1)) }
	cronJob := &batchv1.CronJob{
		ObjectMeta: metav1.ObjectMeta{Name: cronJobName(task, device.Name), Labels: template.Labels},
		Spec: batchv1.CronJobSpec{
			Schedule:                   spec.Schedule,
			Suspend:                    &spec.Suspend,
			ConcurrencyPolicy:          batchv1.ForbidConcurrent,
			StartingDeadlineSeconds:    spec.StartingDeadlineSeconds,
			SuccessfulJobsHistoryLimit: history(spec.SuccessfulJobsHistoryLimit),
			FailedJobsHistoryLimit:     history(spec.FailedJobsHistoryLimit),
			JobTemplate:                *template,
		},
	}
	if spec.Timezone != "" {
		cronJob.Spec.TimeZone = &spec.Timezone
	}
	return cronJob
}
