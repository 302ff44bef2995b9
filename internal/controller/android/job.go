package android

import (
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
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

const (
	// maxCronJobName leaves room for the suffix that a CronJob adds to name its Jobs.
	maxCronJobName      = 52
	defaultHistoryLimit = 3
	adbServerPort       = 5037

	// connectFirst runs adb connect and then the tool. It gets the tool's command as arguments, so the shell never
	// interprets that command.
	connectFirst = `adb connect "$ADB_ADDRESS" >&2; exec "$@"`
)

// JobName returns the name of the Job of a task without a schedule. The name depends on the task's run annotation, so
// changing that annotation runs the task again.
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

// buildJobTemplate returns the Job for a run of task against device. The Job is suspended until the device's controller
// starts it. helperImage is Dormouse's own image.
func buildJobTemplate(task *v1alpha1.RedroidTask, device *v1alpha1.RedroidInstance, helperImage string) *batchv1.JobTemplateSpec {
	spec := &task.Spec
	needed := needOf(&task.Spec)
	jobLabels := labels.Merge(children.StandardLabels(task.Name, "android-task"), labels.Set{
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
		// Copy only the node affinity. Pod anti-affinity may be there to spread devices, and would keep the run away
		// from its own device.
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
		pods.MatchArchitecture(&pod, helperImage)
	}
	// Keep only the volumes that are mounted, so that the pod is not tied to the node of a PVC that it does not use.
	volumes := mergeByKey(volumesOf(task, entry), volumeName, dataVolumes(device)...)
	pod.Volumes = slices.DeleteFunc(volumes, func(volume corev1.Volume) bool {
		return !slices.ContainsFunc(pod.Containers, func(c corev1.Container) bool {
			return slices.ContainsFunc(c.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume.Name })
		})
	})
	if needed.exclusive() {
		jobLabels = labels.Merge(jobLabels, layerLabels(device))
	}
	return (&batchv1.JobTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: jobLabels}, Spec: batchv1.JobSpec{
		Suspend:               new(true),
		BackoffLimit:          &spec.BackoffLimit,
		ActiveDeadlineSeconds: spec.ActiveDeadlineSeconds,
		// A retry must not overlap the pod that it replaces.
		PodReplacementPolicy: new(batchv1.Failed),
		Template:             corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: jobLabels}, Spec: pod},
	}}).DeepCopy()
}

// addressFor returns where a run's tools reach Android.
func addressFor(device *v1alpha1.RedroidInstance, needed need) string {
	if needed == needPrivate {
		return addressOf(device, rolePrivate)
	}
	return addressOf(device, roleDevice)
}

// forwarder returns a sidecar that forwards a port on the pod's loopback interface to address. The tools start once it
// listens.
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
		Name:            tool.Name,
		Image:           tool.Image,
		ImagePullPolicy: tool.ImagePullPolicy,
		Command:         tool.Command,
		Args:            tool.Args,
		WorkingDir:      tool.WorkingDir,
		SecurityContext: tool.SecurityContext,
		Resources:       tool.Resources,
	}
	env := []corev1.EnvVar{
		{Name: "INSTANCE_NAME", Value: device.Name},
		{Name: "INSTANCE_INDEX", Value: strconv.Itoa(int(device.Spec.Index))},
	}
	if needed != needData {
		address := addressFor(device, needed)
		env = append(env, corev1.EnvVar{Name: "ADB_ADDRESS", Value: address}, corev1.EnvVar{Name: "ANDROID_SERIAL", Value: address})
		// Give each tool its own adb server port. The tools share the pod's network, and an adb server exits with the
		// container that started it.
		env = append(env, corev1.EnvVar{Name: "ANDROID_ADB_SERVER_PORT", Value: strconv.Itoa(serverPort)})
		if tool.ADBConnect {
			container.Command = append([]string{"/bin/sh", "-c", connectFirst, "sh"}, tool.Command...)
		}
	}
	container.Env = withEnv(env, tool.Env)
	return container
}

// templateWithDigest is buildJobTemplate with a digest annotation, which shows whether a Job that has not started is out
// of date.
func templateWithDigest(
	task *v1alpha1.RedroidTask,
	device *v1alpha1.RedroidInstance,
	helperImage string,
) (*batchv1.JobTemplateSpec, error) {
	template := buildJobTemplate(task, device, helperImage)
	digest, err := children.Digest(template)
	template.Annotations = map[string]string{jobs.DigestAnnotation: digest}
	return template, err
}

// stale reports whether job has not started yet, and was created from another template.
func stale(job *batchv1.Job, template *batchv1.JobTemplateSpec) bool {
	return !turnOf(job).started && !jobs.Ended(job) && job.Annotations[jobs.DigestAnnotation] != template.Annotations[jobs.DigestAnnotation]
}

func buildCronJob(task *v1alpha1.RedroidTask, device *v1alpha1.RedroidInstance, template *batchv1.JobTemplateSpec) *batchv1.CronJob {
	spec := task.Spec.DeepCopy()
	// Keep at least one Job, so that its result can be recorded. If the limit is zero, the task deletes the Job after
	// that.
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
