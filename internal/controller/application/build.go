package application

import (
	"cmp"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/jobs"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

func childMeta(app *v1alpha1.Application) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: app.Name, Labels: children.StandardLabels(app.Name, "application")}
}

func podLabel(app *v1alpha1.Application) labels.Set {
	return labels.Set{v1alpha1.LabelApplication: app.Name}
}

// deploymentSpec returns spec.deploymentConfig.deployment, or builds the equivalent from the short form with
// spec.image.
func deploymentSpec(app *v1alpha1.Application) *v1alpha1.DeploymentSpec {
	spec := app.Spec.DeepCopy()
	if spec.DeploymentConfig != nil {
		return &spec.DeploymentConfig.Deployment
	}
	container := corev1.Container{Name: "app", Image: spec.Image, Command: spec.Command, Args: spec.Args, Env: spec.Env}
	if spec.Resources != nil {
		container.Resources = *spec.Resources
	}
	if spec.Port != 0 {
		container.Ports = []corev1.ContainerPort{{ContainerPort: spec.Port, Protocol: corev1.ProtocolTCP}}
		container.ReadinessProbe = &corev1.Probe{
			ProbeHandler: corev1.ProbeHandler{TCPSocket: &corev1.TCPSocketAction{Port: intstr.FromInt32(spec.Port)}}, PeriodSeconds: 2,
		}
	}
	return &v1alpha1.DeploymentSpec{
		Replicas: spec.Replicas,
		Template: corev1.PodTemplateSpec{Spec: corev1.PodSpec{Containers: []corev1.Container{container}}},
	}
}

// buildDeployment returns the desired Deployment, with the replica count of the spec. live is the existing Deployment,
// or nil.
func buildDeployment(app *v1alpha1.Application, live *appsv1.Deployment) *appsv1.Deployment {
	spec := deploymentSpec(app)
	if spec.Selector == nil {
		// A Deployment's selector is immutable, so keep the one that it was created with.
		spec.Selector = &metav1.LabelSelector{MatchLabels: podLabel(app)}
		if live != nil {
			spec.Selector = live.Spec.Selector
		}
		spec.Template.Labels = labels.Merge(spec.Template.Labels, spec.Selector.MatchLabels)
	}
	otherVolume := pods.LastingVolume(&spec.Template.Spec) != ""
	claim := finishTemplate(app, &spec.Template)
	if spec.Strategy == (appsv1.DeploymentStrategy{}) && (otherVolume || claim != nil && singleNode(claim)) {
		// In a rolling update, the new pod would write to the volume while the old one still does. On another node, it
		// would wait for the volume forever.
		spec.Strategy.Type = appsv1.RecreateDeploymentStrategyType
	}
	if spec.Strategy.Type != appsv1.RecreateDeploymentStrategyType {
		// Set the defaults explicitly, so that we own these fields and a later apply removes them. Otherwise the API
		// server would reject a change to Recreate.
		quarter := new(intstr.FromString("25%"))
		given := cmp.Or(spec.Strategy.RollingUpdate, &appsv1.RollingUpdateDeployment{})
		spec.Strategy = appsv1.DeploymentStrategy{
			Type: cmp.Or(spec.Strategy.Type, appsv1.RollingUpdateDeploymentStrategyType),
			RollingUpdate: &appsv1.RollingUpdateDeployment{
				MaxSurge: cmp.Or(given.MaxSurge, quarter), MaxUnavailable: cmp.Or(given.MaxUnavailable, quarter),
			},
		}
	}
	return &appsv1.Deployment{ObjectMeta: childMeta(app), Spec: appsv1.DeploymentSpec{
		Replicas:                spec.Replicas,
		Selector:                spec.Selector,
		Template:                spec.Template,
		Strategy:                spec.Strategy,
		Paused:                  spec.Paused,
		MinReadySeconds:         spec.MinReadySeconds,
		RevisionHistoryLimit:    spec.RevisionHistoryLimit,
		ProgressDeadlineSeconds: spec.ProgressDeadlineSeconds,
	}}
}

func buildCronJob(app *v1alpha1.Application, suspend bool) *batchv1.CronJob {
	spec := app.Spec.CronJob.DeepCopy()
	// Only Jobs with this label are cached.
	spec.JobTemplate.Labels = labels.Merge(spec.JobTemplate.Labels, labels.Set{v1alpha1.LabelManagedBy: v1alpha1.ManagedBy})
	finishJob(app, &spec.JobTemplate.Spec)
	return &batchv1.CronJob{ObjectMeta: childMeta(app), Spec: batchv1.CronJobSpec{
		Schedule:                   spec.Schedule,
		TimeZone:                   spec.TimeZone,
		Suspend:                    &suspend,
		JobTemplate:                spec.JobTemplate,
		StartingDeadlineSeconds:    spec.StartingDeadlineSeconds,
		ConcurrencyPolicy:          spec.ConcurrencyPolicy,
		SuccessfulJobsHistoryLimit: spec.SuccessfulJobsHistoryLimit,
		FailedJobsHistoryLimit:     spec.FailedJobsHistoryLimit,
	}}
}

// buildJob returns the desired Job. It leaves out ttlSecondsAfterFinished, which is set once the result is in status.
func buildJob(app *v1alpha1.Application, digest string, suspend bool) *batchv1.Job {
	job := &batchv1.Job{ObjectMeta: childMeta(app), Spec: *app.Spec.Job.DeepCopy()}
	job.Annotations = map[string]string{jobs.DigestAnnotation: digest}
	job.Spec.Suspend = &suspend
	job.Spec.TTLSecondsAfterFinished = nil
	finishJob(app, &job.Spec)
	return job
}

func finishJob(app *v1alpha1.Application, spec *batchv1.JobSpec) {
	pod := &spec.Template.Spec
	pod.RestartPolicy = cmp.Or(pod.RestartPolicy, corev1.RestartPolicyNever)
	finishTemplate(app, &spec.Template)
	if spec.PodReplacementPolicy == nil && pods.LastingVolume(pod) != "" {
		// By default a Job replaces a pod that is still terminating, as after a suspend and a resume. Both pods would
		// then write to the volume.
		spec.PodReplacementPolicy = new(batchv1.Failed)
	}
}

// finishTemplate labels the pods, and mounts the Application's PVC in every container. It returns the PVC, or nil if
// there is none.
func finishTemplate(app *v1alpha1.Application, template *corev1.PodTemplateSpec) *corev1.PersistentVolumeClaim {
	template.Labels = labels.Merge(template.Labels, podLabel(app))
	claim, mountPath := buildClaim(app)
	if claim == nil {
		return nil
	}
	pod := &template.Spec
	pod.Volumes = slices.DeleteFunc(pod.Volumes, func(v corev1.Volume) bool { return v.Name == app.Name })
	pod.Volumes = append(pod.Volumes, corev1.Volume{
		Name:         app.Name,
		VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: claim.Name}},
	})
	for _, containers := range [][]corev1.Container{pod.InitContainers, pod.Containers} {
		for i := range containers {
			mounts := &containers[i].VolumeMounts
			// A mount that the user wrote keeps the rest of its fields, such as subPath.
			if at := slices.IndexFunc(*mounts, func(m corev1.VolumeMount) bool { return m.Name == app.Name }); at >= 0 {
				(*mounts)[at].MountPath = mountPath
			} else {
				*mounts = append(*mounts, corev1.VolumeMount{Name: app.Name, MountPath: mountPath})
			}
		}
	}
	return claim
}
