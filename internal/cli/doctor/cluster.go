package doctor

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	admissionv1 "k8s.io/api/admissionregistration/v1"
	appsv1 "k8s.io/api/apps/v1"
	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/crds"
	"dormouse.dev/dormouse/internal/cli/install"
	"dormouse.dev/dormouse/internal/controller"
	"dormouse.dev/dormouse/internal/gateway/tunnel"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

const (
	oldestKubernetes = "1.31"
	firstGateway     = "dormouse-gateway"
	reinstall        = "run: dormouse install"
	// leaseTimeout is how long the leader's Lease may go without renewal. It is much longer than the lease duration,
	// to allow for clock skew between this machine and the controller.
	leaseTimeout = time.Minute
)

// Cluster is a cluster to check.
type Cluster struct {
	client.Client
	Config *rest.Config
	Server discovery.DiscoveryInterface
	// Namespace is where Dormouse runs. Scope selects the namespaces whose objects are checked.
	Namespace string
	Scope     client.InNamespace
}

// Examine runs the checks in order. It stops after a failure that every later check would only repeat.
func (c Cluster) Examine(ctx context.Context) []Finding {
	var findings []Finding
	for _, step := range []struct {
		name  string
		check func(context.Context) Finding
		vital bool
	}{
		{"kubernetes", c.kubernetes, true},
		{"storage", c.storage, false},
		{"kinds", c.kinds, true},
		{"release", c.release, false},
		{"policies", c.policies, false},
		{"servers", c.servers, false},
		{"leader", c.leader, false},
		{"tunnel", c.tunnel, false},
		{"sleep", c.bypass, false},
		{"mesh", c.mesh, false},
		{"network", c.pluginPolicies, false},
		{"egress", c.unwatchedEgress, false},
		{"allowFrom", c.rangesThatCoverPods, false},
		{"backups", c.velero, false},
		{"users", c.everyGoogleAccount, false},
	} {
		found := step.check(ctx)
		findings = append(findings, named(step.name, found)...)
		if step.vital && found.Verdict == Failure {
			return findings
		}
	}
	findings = append(findings, named("dozing", c.dozing(ctx)...)...)
	return append(findings, named("objects", c.objects(ctx)...)...)
}

// NoCluster returns the finding for a cluster that cannot be reached because of err.
func NoCluster(err error) Finding {
	found := fail("no cluster answers: "+err.Error(), "set KUBECONFIG or --kubeconfig, or start a local cluster with: dormouse up")
	found.Check = "kubernetes"
	return found
}

func (c Cluster) kubernetes(context.Context) Finding {
	info, err := c.Server.ServerVersion()
	if err != nil {
		return NoCluster(err)
	}
	running, err := version.ParseGeneric(info.GitVersion)
	if err == nil && running.LessThan(version.MustParseGeneric(oldestKubernetes)) {
		return fail(info.GitVersion+" is too old", "upgrade to "+oldestKubernetes+" or later")
	}
	return pass(info.GitVersion)
}

func (c Cluster) storage(ctx context.Context) Finding {
	const annotation = "storageclass.kubernetes.io/is-default-class"
	var classes storagev1.StorageClassList
	if err := c.List(ctx, &classes); err != nil {
		return unreadable("StorageClasses", err)
	}
	for _, class := range classes.Items {
		if class.Annotations[annotation] == "true" {
			return pass("the default class is " + class.Name)
		}
	}
	return warn("no StorageClass is the default, so volumes that name none stay pending", "annotate one with "+annotation+"=true")
}

func (c Cluster) kinds(context.Context) Finding {
	served, err := c.Server.ServerResourcesForGroupVersion(v1alpha1.GroupVersion.String())
	if apierrors.IsNotFound(err) {
		return fail("Dormouse is not installed", reinstall)
	} else if err != nil {
		return unreadable("the API's kinds", err)
	}
	all, err := crds.All()
	if err != nil {
		return unreadable("this program's kinds", err)
	}
	var missing []string
	for _, crd := range all {
		if !slices.ContainsFunc(served.APIResources, func(resource metav1.APIResource) bool {
			return resource.Name == crd.Spec.Names.Plural
		}) {
			missing = append(missing, crd.Spec.Names.Kind)
		}
	}
	if len(missing) > 0 {
		return fail("the cluster lacks "+health.Some(missing), reinstall)
	}
	return pass(fmt.Sprintf("all %d are served", len(all)))
}

func (c Cluster) release(ctx context.Context) Finding {
	switch status, err := install.Status(ctx, c, c.Namespace); {
	case err != nil:
		return unreadable("Helm's records", err)
	case status == "":
		return pass("Helm did not install it")
	case status == "deployed":
		return pass("Helm has deployed it")
	case strings.HasPrefix(status, "uninstall"):
		return fail("an uninstall has not finished", "run dormouse uninstall to finish it, or dormouse install to go back")
	default:
		return fail("the latest install or upgrade is "+status, "unless that is under way, "+reinstall)
	}
}

func (c Cluster) policies(ctx context.Context) Finding {
	var policies admissionv1.ValidatingAdmissionPolicyList
	var bindings admissionv1.ValidatingAdmissionPolicyBindingList
	for _, list := range []client.ObjectList{&policies, &bindings} {
		if err := c.List(ctx, list); err != nil {
			return unreadable("admission policies", err)
		}
	}
	// A policy and its binding have the same name, and neither has any effect without the other.
	halves := map[string]int{}
	for _, policy := range policies.Items {
		halves[policy.Name]++
	}
	for _, binding := range bindings.Items {
		if slices.Contains(binding.Spec.ValidationActions, admissionv1.Deny) {
			halves[binding.Name]++
		}
	}
	var whole, broken []string
	for name, count := range halves {
		switch {
		case !strings.HasPrefix(name, "dormouse-"):
		case count == 2:
			whole = append(whole, name)
		default:
			broken = append(broken, name)
		}
	}
	slices.Sort(broken)
	switch {
	case len(broken) > 0:
		return fail("not enforced, so authors can gain the controller's rights: "+health.Some(broken), reinstall)
	case len(whole) == 0:
		return fail("there are none, so authors can gain the controller's rights", reinstall)
	}
	return pass(fmt.Sprintf("%d are enforced", len(whole)))
}

func (c Cluster) servers(ctx context.Context) Finding {
	for _, name := range []string{controller.Name, firstGateway} {
		if err := c.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: name}, &appsv1.Deployment{}); apierrors.IsNotFound(err) {
			return fail("there is no Deployment "+name+" in "+c.Namespace, reinstall)
		} else if err != nil {
			return unreadable("Dormouse's Deployments", err)
		}
	}
	remedy := "see: kubectl describe pods -n " + c.Namespace
	switch pending, err := install.Pending(ctx, c, c.Namespace); {
	case apierrors.ReasonForError(err) != metav1.StatusReasonUnknown:
		return unreadable("Dormouse's pods", err)
	case err != nil:
		return fail(err.Error(), remedy)
	case pending != "":
		return warn(pending, remedy)
	}
	return pass("all their pods are ready")
}

func (c Cluster) leader(ctx context.Context) Finding {
	var lease coordinationv1.Lease
	if err := c.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: controller.Name}, &lease); client.IgnoreNotFound(err) != nil {
		return unreadable("the controller's Lease", err)
	}
	holder := lease.Spec.HolderIdentity
	renewed := lease.Spec.RenewTime
	if holder == nil || *holder == "" || renewed == nil || time.Since(renewed.Time) > leaseTimeout {
		return fail("no controller leads, so nothing sleeps or wakes", "see: kubectl logs -n "+c.Namespace+" deployment/"+controller.Name)
	}
	return pass("a controller leads")
}

func (c Cluster) tunnel(ctx context.Context) Finding {
	path, err := tunnel.FindPath(ctx, c.Config, c, v1alpha1.ChildRef{Namespace: c.Namespace, Name: firstGateway})
	switch {
	case err != nil:
		cause, remedy, _ := strings.Cut(err.Error(), "; an administrator can ")
		return warn("dormouse connect will not work: "+cause, remedy)
	case path.ProxyFailure != nil:
		return warn("dormouse connect works for you by a port-forward, but not through the API server's proxy: "+path.ProxyFailure.Error(),
			"for other users, set the chart's users.portForward, or let the control plane reach the gateway's pods on port 8443")
	}
	return pass("the API server reaches the gateway")
}

func (c Cluster) bypass(ctx context.Context) Finding {
	var settings corev1.ConfigMap
	err := c.Get(ctx, client.ObjectKey{Namespace: c.Namespace, Name: power.SettingsConfigMap}, &settings)
	if client.IgnoreNotFound(err) != nil {
		return unreadable("Dormouse's settings", err)
	}
	if settings.Data[power.BypassKey] == "true" {
		return warn("it is switched off for the whole cluster",
			fmt.Sprintf("remove %s from the ConfigMap %s in %s", power.BypassKey, power.SettingsConfigMap, c.Namespace))
	}
	return pass("it is switched on")
}
