package environment

import (
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation"

	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/share"
)

// shareSuffix is appended to a shared member's name to name the member that is its Ingress or HTTPRoute. That cannot
// collide, because member names in a template have no dots.
const shareSuffix = ".share"

// sharedHost returns a shared member's host name. It is a single label below the domain, so that a wildcard covers it. The
// label includes a hash, so that one namespace cannot choose names that produce another's host name.
func sharedHost(s share.Settings, namespace, objectName string) string {
	return children.UniqueName(validation.DNS1123LabelMaxLength, "", objectName, namespace) + "." + s.Domain
}

// allowProxy marks a member's port as HTTP for the gateway, and adds the ingress proxy to the member's allowFrom.
func allowProxy(s share.Settings, object *unstructured.Unstructured, port int64, waitingPage bool) {
	sleep := get[fields](object.Object, "spec.sleep")
	allowFromParent := sleep
	if kindOf(object) == instance {
		// An Instance is behind the gateway even when sleep is off, so its allowFrom is directly in its spec.
		allowFromParent = get[fields](object.Object, "spec")
	}
	if allowFromParent != nil && s.Domain != "" {
		allowFromParent["allowFrom"] = append(get[items](allowFromParent, "allowFrom"), toUnstructured[items](s.From)...)
	}
	if sleep == nil {
		return
	}
	policy := find(get[items](sleep, "ports"), "port", port)
	if policy == nil {
		policy = fields{"port": port}
		sleep["ports"] = append(get[items](sleep, "ports"), policy)
	}
	policy["http"] = true
	if waitingPage {
		policy["waitingPage"] = true
	}
}
