package sleepgroup

import (
	"cmp"
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/workloads"
)

// Contents is what a namespace holds, besides what Dormouse itself runs there. The objects may belong to a cache, and must not
// be changed.
type Contents struct {
	// Workloads are in order of name.
	Workloads    []*workloads.Workload
	Services     []corev1.Service
	Pods         []corev1.Pod
	Jobs         []batchv1.Job
	Groups       []v1alpha1.SleepGroup
	Applications []v1alpha1.Application
}

// Read lists the contents of a namespace.
func Read(ctx context.Context, from client.Reader, namespace string) (*Contents, error) {
	var (
		deployments  appsv1.DeploymentList
		statefulSets appsv1.StatefulSetList
		cronJobs     batchv1.CronJobList
		services     corev1.ServiceList
		pods         corev1.PodList
		jobs         batchv1.JobList
		groups       v1alpha1.SleepGroupList
		applications v1alpha1.ApplicationList
	)
	for _, list := range []client.ObjectList{&deployments, &statefulSets, &cronJobs, &services, &pods, &jobs, &groups, &applications} {
		if err := from.List(ctx, list, client.UnsafeDisableDeepCopy, client.InNamespace(namespace)); err != nil {
			return nil, health.Unobserved("namespace "+namespace, err)
		}
	}
	contents := &Contents{
		Services:     theirs(services.Items),
		Pods:         theirs(pods.Items),
		Jobs:         theirs(jobs.Items),
		Groups:       groups.Items,
		Applications: applications.Items,
	}
	for _, deployment := range theirs(deployments.Items) {
		contents.Workloads = append(contents.Workloads, workloads.OfDeployment(&deployment))
	}
	for _, set := range theirs(statefulSets.Items) {
		contents.Workloads = append(contents.Workloads, workloads.OfStatefulSet(&set))
	}
	for _, cronJob := range theirs(cronJobs.Items) {
		contents.Workloads = append(contents.Workloads, workloads.OfCronJob(&cronJob))
	}
	slices.SortFunc(contents.Workloads, func(a, b *workloads.Workload) int {
		return cmp.Or(cmp.Compare(a.Object.GetName(), b.Object.GetName()), cmp.Compare(a.Kind, b.Kind))
	})
	return contents, nil
}

// theirs leaves out Dormouse's servers and the children of its objects, which have a power model of their own.
func theirs[T any, Object interface {
	*T
	client.Object
}](items []T) []T {
	return slices.DeleteFunc(items, func(item T) bool {
		object := Object(&item)
		labels := object.GetLabels()
		if labels[workloads.LabelGroup] != "" {
			return false
		}
		return children.ParentOf(object) != nil ||
			children.IsBorrowed(object) ||
			labels[v1alpha1.LabelManagedBy] == v1alpha1.ManagedBy ||
			labels["app.kubernetes.io/name"] == "dormouse"
	})
}
