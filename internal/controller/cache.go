package controller

import (
	"context"
	"log/slog"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/controller/flow"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/internal/reconcile/pods"
)

// cacheOptions keeps memory in proportion to what Dormouse manages. Of most kinds it holds only
// our own objects. Any workload may be referenced, and any Service may select a sleeper's pods,
// so it holds all of those, but in outline.
func cacheOptions(options Options, namespaces map[string]cache.Config) cache.Options {
	ours := cache.ByObject{Label: labels.SelectorFromSet(labels.Set{v1alpha1.LabelManagedBy: v1alpha1.ManagedBy})}
	home := map[string]cache.Config{options.Namespace: {}}
	claims := ours
	if options.Android {
		// Devices mount claims that are their users' own.
		claims = cache.ByObject{Transform: kube.Transform(outlineClaim)}
	}
	allPods := cache.ByObject{Transform: kube.Transform(pods.Slim)}
	if options.Machines {
		// A node's room for guests depends on the pods of every namespace.
		allPods.Namespaces = map[string]cache.Config{cache.AllNamespaces: {}}
	}
	return cache.Options{
		DefaultNamespaces:           namespaces,
		DefaultTransform:            kube.Transform(func(client.Object) {}),
		ReaderFailOnMissingInformer: true,
		ByObject: map[client.Object]cache.ByObject{
			&corev1.Service{}:               {Transform: kube.Transform(outlineService)},
			&corev1.PersistentVolumeClaim{}: claims,
			&corev1.Secret{}:                ours,
			&batchv1.CronJob{}:              ours,
			&batchv1.Job{}:                  ours,
			&corev1.ServiceAccount{}:        ours,
			&rbacv1.RoleBinding{}:           ours,
			&networkingv1.Ingress{}:         ours,
			&v1alpha1.FlowNode{}:            {Transform: kube.Transform(flow.SlimNode)},
			// Kubernetes copies a Service's labels to its slices, so these include those that it makes for ours.
			&discoveryv1.EndpointSlice{}: {Label: ours.Label, Transform: kube.Transform(outlineSlice)},
			&v1alpha1.PortClaim{}:        {Namespaces: home},
			&corev1.ConfigMap{}:          {Namespaces: home, Field: fields.OneTermEqualSelector("metadata.name", power.SettingsConfigMap)},
			&corev1.Pod{}:                allPods,
			&appsv1.Deployment{}:         {Transform: kube.Transform(outlineDeployment)},
			&appsv1.StatefulSet{}:        {Transform: kube.Transform(func(s *appsv1.StatefulSet) { outlineUnowned(s, &s.Spec.Template) })},
		},
	}
}

// watchedNamespaces returns nil for all.
// It leaves out one that it may not read, such as one that has been deleted, or no cache would ever fill.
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

// outlineSlice keeps of Kubernetes' own slices only whose they are.
func outlineSlice(slice *discoveryv1.EndpointSlice) {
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

// outlineDeployment drops the messages of conditions, except the one that says why pods were refused.
func outlineDeployment(deployment *appsv1.Deployment) {
	outlineUnowned(deployment, &deployment.Spec.Template)
	for i := range deployment.Status.Conditions {
		if condition := &deployment.Status.Conditions[i]; condition.Type != appsv1.DeploymentReplicaFailure {
			condition.Message = ""
		}
	}
}

// outlineService keeps of others' Services only what they select.
func outlineService(service *corev1.Service) {
	if service.Annotations[v1alpha1.AnnotationOwner] == "" && service.Labels[v1alpha1.LabelManagedBy] != v1alpha1.ManagedBy {
		service.Annotations = nil
		service.Labels = nil
		service.Spec = corev1.ServiceSpec{Selector: service.Spec.Selector}
		service.Status = corev1.ServiceStatus{}
	}
}

func outlineClaim(claim *corev1.PersistentVolumeClaim) {
	if claim.Annotations[v1alpha1.AnnotationOwner] == "" {
		claim.Annotations = nil
		claim.Spec = corev1.PersistentVolumeClaimSpec{}
		claim.Status = corev1.PersistentVolumeClaimStatus{}
	}
}

func outlineUnowned(workload metav1.Object, template *corev1.PodTemplateSpec) {
	if workload.GetAnnotations()[v1alpha1.AnnotationOwner] == "" {
		workload.SetAnnotations(nil)
		template.Annotations = nil
		volumes := template.Spec.Volumes
		pods.SlimSpec(&template.Spec)
		template.Spec.Volumes = volumes
	}
}
