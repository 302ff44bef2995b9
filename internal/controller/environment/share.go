package environment

import (
	"net"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
)

// shareSuffix is appended to a shared member's name to name the member that is its Ingress or HTTPRoute. That cannot
// collide, because member names in a template have no dots.
const shareSuffix = ".share"

// Sharing is the administrator's settings for the host names of shared members: the chart's values under
// environments.share.
type Sharing struct {
	Domain string `json:"domain"`
	// Port is the proxy's, if it is not the usual one.
	Port int `json:"port"`
	// OpenShift is set by the controller, not by these values.
	OpenShift   bool              `json:"-"`
	TLS         bool              `json:"tls"`
	From        []v1alpha1.Source `json:"from"`
	Annotations map[string]string `json:"annotations"`
	Labels      map[string]string `json:"labels"`
	Ingress     struct {
		ClassName     string `json:"className"`
		TLSSecretName string `json:"tlsSecretName"`
	} `json:"ingress"`
	HTTPRoute struct {
		ParentRefs     []runtime.RawExtension `json:"parentRefs"`
		Filters        []runtime.RawExtension `json:"filters"`
		RequestTimeout string                 `json:"requestTimeout"`
	} `json:"httpRoute"`
}

// host returns a shared member's host name. It is a single label below the domain, so that a wildcard covers it. The
// label includes a hash, so that one namespace cannot choose names that produce another's host name.
func (s Sharing) host(namespace, objectName string) string {
	return children.UniqueName(validation.DNS1123LabelMaxLength, "", objectName, namespace) + "." + s.Domain
}

func (s Sharing) url(namespace, objectName string) string {
	host := s.host(namespace, objectName)
	if s.Port != 0 {
		host = net.JoinHostPort(host, strconv.Itoa(s.Port))
	}
	if s.TLS {
		return "https://" + host
	}
	return "http://" + host
}

// allowProxy marks a member's port as HTTP for the gateway, and adds the ingress proxy to the member's allowFrom.
func (s Sharing) allowProxy(object *unstructured.Unstructured, port int64, waitingPage bool) {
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

// route returns the Ingress or HTTPRoute that routes a member's host name to its Service.
func (s Sharing) route(namespace, objectName string, port int64) *unstructured.Unstructured {
	host := s.host(namespace, objectName)
	route := &unstructured.Unstructured{}
	if len(s.HTTPRoute.ParentRefs) > 0 {
		rule := fields{"backendRefs": items{fields{"name": objectName, "port": port}}}
		if timeout := s.HTTPRoute.RequestTimeout; timeout != "" {
			rule["timeouts"] = fields{"request": timeout}
		}
		if len(s.HTTPRoute.Filters) > 0 {
			rule["filters"] = toUnstructured[items](s.HTTPRoute.Filters)
		}
		route.Object = fields{
			"apiVersion": "gateway.networking.k8s.io/v1", "kind": "HTTPRoute",
			"spec": fields{"parentRefs": toUnstructured[items](s.HTTPRoute.ParentRefs), "hostnames": items{host}, "rules": items{rule}},
		}
	} else {
		path := fields{
			"path":     "/",
			"pathType": "Prefix",
			"backend":  fields{"service": fields{"name": objectName, "port": fields{"number": port}}},
		}
		spec := fields{"rules": items{fields{"host": host, "http": fields{"paths": items{path}}}}}
		tls := fields{"hosts": items{host}}
		if s.Ingress.ClassName != "" {
			spec["ingressClassName"] = s.Ingress.ClassName
		}
		if s.Ingress.TLSSecretName != "" {
			tls["secretName"] = strings.ReplaceAll(s.Ingress.TLSSecretName, "*", objectName)
		} else if s.OpenShift {
			// OpenShift takes hosts without a Secret for a Secret that is missing, and makes no Route. An empty entry asks for
			// its default certificate.
			tls = fields{}
		}
		if s.TLS {
			spec["tls"] = items{tls}
		}
		route.Object = fields{"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "spec": spec}
	}
	route.SetAnnotations(s.Annotations)
	route.SetLabels(s.Labels)
	return route
}
