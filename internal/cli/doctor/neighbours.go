package doctor

import (
	"context"
	"net/netip"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/controller"
	"dormouse.dev/dormouse/internal/power/access"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// The checks in this file look for other software that sleep does not get along with.

// routes returns the WakeRoutes in scope. Each stands for one object that has sleep on.
func (c Cluster) routes(ctx context.Context) ([]v1alpha1.WakeRoute, error) {
	var routes v1alpha1.WakeRouteList
	err := c.List(ctx, &routes, c.Scope)
	return routes.Items, err
}

// sleepingNamespaces returns the namespaces in scope that have an object with sleep on, in order.
func (c Cluster) sleepingNamespaces(ctx context.Context) (names []string, err error) {
	routes, err := c.routes(ctx)
	for _, route := range routes {
		names = append(names, route.Namespace)
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

// listOthers lists the objects of another project's kind, in all namespaces. There are none if that is not installed.
func (c Cluster) listOthers(ctx context.Context, kind schema.GroupKind) ([]unstructured.Unstructured, error) {
	mapping, err := c.RESTMapper().RESTMapping(kind)
	if meta.IsNoMatchError(err) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var list unstructured.UnstructuredList
	list.SetGroupVersionKind(mapping.GroupVersionKind)
	err = c.List(ctx, &list)
	return list.Items, err
}

// meshOf returns the service mesh that a namespace's labels or annotations put its pods in, or "".
func meshOf(namespace *corev1.Namespace) string {
	labels := namespace.Labels
	switch {
	case labels["istio-injection"] == "enabled",
		labels["istio.io/rev"] != "" && labels["istio-injection"] != "disabled",
		labels["istio.io/dataplane-mode"] == "ambient":
		return "Istio"
	case namespace.Annotations["linkerd.io/inject"] == "enabled":
		return "Linkerd"
	case labels["kuma.io/sidecar-injection"] == "enabled":
		return "Kuma"
	}
	return ""
}

func (c Cluster) mesh(ctx context.Context) Finding {
	names, err := c.sleepingNamespaces(ctx)
	if err != nil {
		return unreadable("WakeRoutes", err)
	}
	var namespaces corev1.NamespaceList
	if err := c.List(ctx, &namespaces); err != nil {
		return unreadable("Namespaces", err)
	}
	var meshed []string
	for _, namespace := range namespaces.Items {
		mesh := meshOf(&namespace)
		switch {
		case mesh == "":
		case namespace.Name == c.Namespace:
			return warn(c.Namespace+" is in the mesh of "+mesh+", whose proxy hides from the gateway who each client is",
				"take that namespace out of the mesh, and restart its Deployments")
		case slices.Contains(names, namespace.Name):
			meshed = append(meshed, namespace.Name+" ("+mesh+")")
		}
	}
	if len(meshed) > 0 {
		return warn("the gateway has no mesh identity, so strict mutual TLS refuses it and the mesh's policies do not see the real client, in "+
			health.Some(meshed),
			"allow plain traffic to those workloads and limit their clients with allowFrom, or turn sleep off there")
	}
	return pass("no namespace that sleeps is marked for Istio, Linkerd or Kuma")
}

// pluginPolicyKinds are the kinds of network policy that the gateway does not apply.
var pluginPolicyKinds = []schema.GroupKind{
	{Group: "cilium.io", Kind: "CiliumNetworkPolicy"},
	{Group: "cilium.io", Kind: "CiliumClusterwideNetworkPolicy"},
	{Group: "crd.projectcalico.org", Kind: "NetworkPolicy"},
	{Group: "crd.projectcalico.org", Kind: "GlobalNetworkPolicy"},
	{Group: "crd.antrea.io", Kind: "NetworkPolicy"},
	{Group: "crd.antrea.io", Kind: "ClusterNetworkPolicy"},
	{Group: "policy.networking.k8s.io", Kind: "AdminNetworkPolicy"},
	{Group: "policy.networking.k8s.io", Kind: "BaselineAdminNetworkPolicy"},
	{Group: "policy.networking.k8s.io", Kind: "ClusterNetworkPolicy"},
}

func (c Cluster) pluginPolicies(ctx context.Context) Finding {
	names, err := c.sleepingNamespaces(ctx)
	if err != nil {
		return unreadable("WakeRoutes", err)
	}
	var found []string
	for _, kind := range pluginPolicyKinds {
		policies, err := c.listOthers(ctx, kind)
		if err != nil {
			return unreadable(kind.String(), err)
		}
		for _, policy := range policies {
			if policy.GetNamespace() == "" || slices.Contains(names, policy.GetNamespace()) {
				found = append(found, kind.String()+" "+strings.TrimPrefix(client.ObjectKeyFromObject(&policy).String(), "/"))
			}
		}
	}
	if len(found) > 0 {
		return warn("these policies see the gateway in place of the real client or target, and Dormouse does not apply them: "+health.Some(found),
			"let them admit the gateway's pods in "+c.Namespace+", and repeat their limits in allowFrom or a plain NetworkPolicy")
	}
	return pass("no network plugin's own policies apply to what sleeps")
}

// unwatchedEgress looks for egress policies that the controller cannot give a companion.
func (c Cluster) unwatchedEgress(ctx context.Context) Finding {
	var deployment appsv1.Deployment
	if err := c.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: controller.Name}, &deployment); client.IgnoreNotFound(err) != nil {
		return unreadable("the controller's Deployment", err)
	}
	var watched []string
	for _, container := range deployment.Spec.Template.Spec.Containers {
		for _, arg := range container.Args {
			if list, ok := strings.CutPrefix(arg, "--watch-namespaces="); ok {
				watched = append(strings.Split(list, ","), c.Namespace)
			}
		}
	}
	if watched == nil {
		return pass("the controller sees every egress policy")
	}
	routes, err := c.routes(ctx)
	if err != nil {
		return unreadable("WakeRoutes", err)
	}
	var policies networkingv1.NetworkPolicyList
	if err := c.List(ctx, &policies); err != nil {
		return unreadable("NetworkPolicies", err)
	}
	var found []string
	for _, policy := range policies.Items {
		if !access.LimitsEgress(&policy) || slices.Contains(watched, policy.Namespace) {
			continue
		}
		var namespace corev1.Namespace
		if err := c.Get(ctx, client.ObjectKey{Name: policy.Namespace}, &namespace); err != nil {
			return unreadable("Namespaces", err)
		}
		if slices.ContainsFunc(routes, func(route v1alpha1.WakeRoute) bool {
			return access.CompileRules(route.Namespace, route.Spec.AllowFrom).MayAdmitPodsOf(namespace.Name, namespace.Labels)
		}) {
			found = append(found, client.ObjectKeyFromObject(&policy).String())
		}
	}
	if len(found) > 0 {
		return warn("egress policies in namespaces that Dormouse does not watch may keep clients from the gateway: "+health.Some(found),
			"add those namespaces to the chart's watchNamespaces, or let the policies reach the gateway's pods in "+c.Namespace)
	}
	return pass("the controller sees the egress policies of every namespace that allowFrom admits")
}

// rangesThatCoverPods looks for a cidr that was meant for nodes or a load balancer, and admits other tenants' pods too.
func (c Cluster) rangesThatCoverPods(ctx context.Context) Finding {
	routes, err := c.routes(ctx)
	if err != nil {
		return unreadable("WakeRoutes", err)
	}
	var replicas corev1.PodList
	if err := c.List(ctx, &replicas, client.InNamespace(c.Namespace), client.HasLabels{v1alpha1.LabelGateway}); err != nil {
		return unreadable("the gateway's pods", err)
	}
	coversPods := func(source v1alpha1.Source) bool {
		prefix, err := netip.ParsePrefix(source.CIDR)
		// A range of everything is plainly meant for everyone.
		return err == nil && prefix.Bits() > 0 && slices.ContainsFunc(replicas.Items, func(pod corev1.Pod) bool {
			address, _ := netip.ParseAddr(pod.Status.PodIP)
			return prefix.Contains(address)
		})
	}
	var found []string
	for _, route := range routes {
		if slices.ContainsFunc(route.Spec.AllowFrom, coversPods) {
			found = append(found, route.Namespace+"/"+route.Spec.Target.Name)
		}
	}
	if len(found) > 0 {
		return warn("a cidr in allowFrom also admits the pods of other namespaces, in "+health.Some(found),
			"narrow the range, or add a NetworkPolicy that names the clients")
	}
	return pass("no cidr covers the gateway's own pods")
}

func (c Cluster) velero(ctx context.Context) Finding {
	const remedy = "back the volumes up with CSI snapshots, or keep them awake during the backup; see docs/backup.md"
	const loss = ", which skips the volumes of everything that is asleep, and still reports success"
	schedules, err := c.listOthers(ctx, schema.GroupKind{Group: "velero.io", Kind: "Schedule"})
	if err != nil {
		return unreadable("Velero's Schedules", err)
	}
	var found []string
	for _, schedule := range schedules {
		if on, _, _ := unstructured.NestedBool(schedule.Object, "spec", "template", "defaultVolumesToFsBackup"); on {
			found = append(found, schedule.GetName())
		}
	}
	if len(found) > 0 {
		return warn("Velero uses file-system backup in the Schedule "+health.Some(found)+loss, remedy)
	}
	// A server flag or a pod's annotation can turn it on too. Whatever did, each such backup leaves one of these.
	backups, err := c.listOthers(ctx, schema.GroupKind{Group: "velero.io", Kind: "PodVolumeBackup"})
	if err != nil {
		return unreadable("Velero's PodVolumeBackups", err)
	}
	if len(backups) > 0 {
		return warn("Velero has used file-system backup"+loss, remedy)
	}
	return pass("Velero's file-system backup is not in use")
}

func (c Cluster) everyGoogleAccount(ctx context.Context) Finding {
	var binding rbacv1.RoleBinding
	if err := c.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: "dormouse-tunnel"}, &binding); client.IgnoreNotFound(err) != nil {
		return unreadable("the RoleBinding dormouse-tunnel", err)
	}
	var groups []string
	for _, subject := range binding.Subjects {
		groups = append(groups, subject.Name)
	}
	info, err := c.Server.ServerVersion()
	if err == nil && strings.Contains(info.GitVersion, "-gke.") && slices.Contains(groups, "system:authenticated") {
		return warn("on GKE, system:authenticated is every Google account, and may reach the gateway's tunnel port",
			"set the chart's users.groups to the groups of your own users")
	}
	if len(groups) == 0 {
		return pass("no group may reach the gateway's tunnel port")
	}
	return pass(health.Some(groups) + " may reach the gateway's tunnel port")
}
