package controller

import (
	"context"
	"log/slog"
	"maps"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	toolscache "k8s.io/client-go/tools/cache"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/controller/flow"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
	"dormouse.dev/dormouse/internal/reconcile/workloads"
)

// cacheOptions keeps the cache's memory in proportion to what Dormouse manages. For most kinds it caches only objects
// with Dormouse's label. Any workload or Job may belong to a SleepGroup, and any Service may select the pods of an object
// that sleeps, so all of those are cached, without the fields that are never read.
func cacheOptions(options Options, namespaces map[string]cache.Config) cache.Options {
	ours := cache.ByObject{Label: labels.SelectorFromSet(labels.Set{v1alpha1.LabelManagedBy: v1alpha1.ManagedBy})}
	home := map[string]cache.Config{options.Namespace: {}}
	claims := ours
	if options.Android {
		// Devices mount PVCs that users create, which lack our label.
		claims = cache.ByObject{Transform: kube.Transform(trimClaim)}
	}
	allPods := cache.ByObject{Transform: kube.Transform(pods.Slim)}
	if options.Machines {
		// How much room a node has for virtual machines depends on the pods of every namespace.
		allPods.Namespaces = map[string]cache.Config{cache.AllNamespaces: {}}
	}
	return cache.Options{
		DefaultNamespaces:           namespaces,
		DefaultTransform:            kube.Transform(func(client.Object) {}),
		ReaderFailOnMissingInformer: true,
		ByObject: map[client.Object]cache.ByObject{
			&corev1.Service{}:               {Transform: kube.Transform(trimService)},
			&corev1.PersistentVolumeClaim{}: claims,
			&corev1.Namespace{}:             {Transform: kube.Transform(func(namespace *corev1.Namespace) { namespace.Annotations = nil })},
			&corev1.Secret{}:                ours,
			&batchv1.CronJob{}:              {Transform: transformWorkload(func(*batchv1.CronJob) {})},
			&batchv1.Job{}:                  {Transform: kube.Transform(trimJob)},
			&corev1.ServiceAccount{}:        ours,
			&rbacv1.RoleBinding{}:           ours,
			&rbacv1.ClusterRole{}:           ours,
			&rbacv1.ClusterRoleBinding{}:    ours,
			&networkingv1.Ingress{}:         ours,
			&v1alpha1.FlowNode{}:            {Transform: kube.Transform(flow.SlimNode)},
			// Kubernetes copies a Service's labels to its EndpointSlices, so this also selects the slices that it
			// creates for our Services.
			&discoveryv1.EndpointSlice{}: {Label: ours.Label, Transform: kube.Transform(trimSlice)},
			&v1alpha1.PortClaim{}:        {Namespaces: home},
			&corev1.ConfigMap{}:          {Namespaces: home, Field: fields.OneTermEqualSelector("metadata.name", power.SettingsConfigMap)},
			&corev1.Pod{}:                allPods,
			&appsv1.Deployment{}:         {Transform: transformWorkload(trimDeployment)},
			&appsv1.StatefulSet{}:        {Transform: transformWorkload(func(*appsv1.StatefulSet) {})},
		},
	}
}

// watchedNamespaces returns the namespaces to cache, or nil for all. It leaves out a namespace that the controller may
// not read, such as one that has been deleted, because the cache would otherwise never sync.
func watchedNamespaces(ctx context.Context, cluster *rest.Config, options Options) (map[string]cache.Config, error) {
	if len(options.Watched) == 0 {
		return nil, nil
	}
	api, err := client.New(cluster, client.Options{Scheme: kube.Scheme()})
	if err != nil {
		return nil, err
	}
	namespaces := map[string]cache.Config{options.Namespace: {}}
	for _, name := range options.Watched {
		switch err := api.List(ctx, &corev1.ServiceList{}, client.InNamespace(name), client.Limit(1)); {
		case apierrors.IsForbidden(err):
			slog.Error("a namespace cannot be watched; create it, run dormouse install, and restart the controller", "namespace", name)
		case err != nil:
			return nil, err
		default:
			namespaces[name] = cache.Config{}
		}
	}
	return namespaces, nil
}

// trimSlice reduces an EndpointSlice that Kubernetes manages to the labels that name its Service and its manager.
func trimSlice(slice *discoveryv1.EndpointSlice) {
	if slice.Annotations[v1alpha1.AnnotationOwner] == "" {
		slice.Annotations = nil
		slice.Endpoints = nil
		slice.Ports = nil
		slice.Labels = map[string]string{
			discoveryv1.LabelServiceName: slice.Labels[discoveryv1.LabelServiceName],
			discoveryv1.LabelManagedBy:   slice.Labels[discoveryv1.LabelManagedBy],
		}
	}
}

// trimDeployment drops the messages of conditions, except the one that says why pods could not be created.
func trimDeployment(deployment *appsv1.Deployment) {
	for i := range deployment.Status.Conditions {
		if condition := &deployment.Status.Conditions[i]; condition.Type != appsv1.DeploymentReplicaFailure {
			condition.Message = ""
		}
	}
}

func isOurs(object client.Object) bool {
	return object.GetAnnotations()[v1alpha1.AnnotationOwner] != "" || object.GetLabels()[v1alpha1.LabelManagedBy] == v1alpha1.ManagedBy
}

// trimService reduces a Service that Dormouse does not own to its spec.
func trimService(service *corev1.Service) {
	if !isOurs(service) {
		service.Annotations = nil
		service.Labels = nil
		service.Status = corev1.ServiceStatus{}
	}
}

// trimJob reduces a Job that Dormouse does not own to what says whose it is, and whether it runs.
func trimJob(job *batchv1.Job) {
	if !isOurs(job) {
		trimAnnotations(job)
		job.Spec = batchv1.JobSpec{Suspend: job.Spec.Suspend}
	}
}

// trimClaim drops the annotations, spec and status of a PVC that Dormouse does not own.
func trimClaim(claim *corev1.PersistentVolumeClaim) {
	if claim.Annotations[v1alpha1.AnnotationOwner] == "" {
		claim.Annotations = nil
		claim.Spec = corev1.PersistentVolumeClaimSpec{}
		claim.Status = corev1.PersistentVolumeClaimStatus{}
	}
}

// trimAnnotations keeps only Dormouse's, Helm's and a Deployment's revision.
func trimAnnotations(object client.Object) {
	maps.DeleteFunc(object.GetAnnotations(), func(key, _ string) bool {
		return !strings.HasPrefix(key, v1alpha1.GroupVersion.Group+"/") &&
			!strings.HasPrefix(key, "meta.helm.sh/") &&
			key != workloads.RevisionAnnotation
	})
}

// transformWorkload is kube.Transform for a workload. Of one that Dormouse does not own, it drops most annotations, and keeps
// the managers of its scale.
func transformWorkload[T client.Object](slim func(T)) toolscache.TransformFunc {
	transform := kube.Transform(slim)
	return func(item any) (any, error) {
		workload, ok := item.(T)
		if !ok || workload.GetAnnotations()[v1alpha1.AnnotationOwner] != "" {
			return transform(item)
		}
		slim(workload)
		trimAnnotations(workload)
		workload.SetManagedFields(workloads.ScaleManagers(workload))
		return item, nil
	}
}
