// Package share has the administrator's settings for host names, and builds the Ingresses and HTTPRoutes that follow them.
package share

import (
	"encoding/json"
	"net"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	utiljson "k8s.io/apimachinery/pkg/util/json"

	"dormouse.dev/dormouse/api/v1alpha1"
)

type (
	fields = map[string]any
	items  = []any
)

// Settings are the chart's values under environments.share.
type Settings struct {
	Domain string `json:"domain"`
	// Port is the proxy's, if it is not the usual one.
	Port int `json:"port"`
	// OpenShift is set by the controller, not by these values.
	OpenShift   bool              `json:"openShift"`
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

// URL returns the address at which a browser opens host.
func (s Settings) URL(host string) string {
	if s.Port != 0 {
		host = net.JoinHostPort(host, strconv.Itoa(s.Port))
	}
	if s.TLS {
		return "https://" + host
	}
	return "http://" + host
}

// PreviewHost returns one of a preview's host names. No preview's name has two dashes in a row, so no other preview can have
// the same.
func (s Settings) PreviewHost(preview, part string) string {
	return preview + "--" + part + "." + s.Domain
}

// RouteKind returns the kind of object that gives something a host name in this cluster: Ingress or HTTPRoute.
func (s Settings) RouteKind() string {
	if len(s.HTTPRoute.ParentRefs) > 0 {
		return "HTTPRoute"
	}
	return "Ingress"
}

// Route returns the Ingress or HTTPRoute that leads from host to a port of a Service. It has no name yet.
func (s Settings) Route(host, service string, port int64) *unstructured.Unstructured {
	route := &unstructured.Unstructured{}
	if s.RouteKind() == "HTTPRoute" {
		rule := fields{"backendRefs": items{fields{"name": service, "port": port}}}
		spec := fields{"hostnames": items{host}, "rules": items{rule}}
		s.CompleteHTTPRoute(spec)
		route.Object = fields{"apiVersion": "gateway.networking.k8s.io/v1", "kind": "HTTPRoute", "spec": spec}
	} else {
		path := fields{
			"path":     "/",
			"pathType": "Prefix",
			"backend":  fields{"service": fields{"name": service, "port": fields{"number": port}}},
		}
		spec := fields{"rules": items{fields{"host": host, "http": fields{"paths": items{path}}}}}
		s.CompleteIngress(spec, service, items{host})
		route.Object = fields{"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "spec": spec}
	}
	route.SetAnnotations(s.Annotations)
	route.SetLabels(s.Labels)
	return route
}

// CompleteIngress gives the spec of an Ingress its class, and the certificate for hosts. name stands for the * in tlsSecretName.
func (s Settings) CompleteIngress(spec map[string]any, name string, hosts []any) {
	if s.Ingress.ClassName != "" {
		spec["ingressClassName"] = s.Ingress.ClassName
	}
	tls := fields{"hosts": hosts}
	if s.Ingress.TLSSecretName != "" {
		tls["secretName"] = strings.ReplaceAll(s.Ingress.TLSSecretName, "*", name)
	} else if s.OpenShift {
		// OpenShift takes hosts without a Secret for a Secret that is missing, and makes no Route. An empty entry asks for
		// its default certificate.
		tls = fields{}
	}
	delete(spec, "tls")
	if s.TLS {
		spec["tls"] = items{tls}
	}
}

// CompleteHTTPRoute gives the spec of an HTTPRoute its Gateways, and each of its rules the filters and a timeout.
func (s Settings) CompleteHTTPRoute(spec map[string]any) {
	spec["parentRefs"] = decode(s.HTTPRoute.ParentRefs)
	rules, _ := spec["rules"].(items)
	for _, item := range rules {
		rule, isObject := item.(fields)
		if !isObject {
			continue
		}
		if timeout := s.HTTPRoute.RequestTimeout; timeout != "" && rule["timeouts"] == nil {
			rule["timeouts"] = fields{"request": timeout}
		}
		// The administrator's come first, since they may ask for a sign-in.
		if own, _ := rule["filters"].(items); len(s.HTTPRoute.Filters) > 0 {
			rule["filters"] = append(decode(s.HTTPRoute.Filters), own...)
		}
	}
}

// decode cannot fail, because the settings were themselves decoded from JSON.
func decode(raw []runtime.RawExtension) (decoded items) {
	encoded, _ := json.Marshal(raw)
	_ = utiljson.Unmarshal(encoded, &decoded)
	return decoded
}
