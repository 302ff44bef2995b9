package render

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"dormouse.dev/dormouse/internal/client/preview"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/manifest"
)

// keepInside takes from a Service whatever would open it to the outside, or is one of a kind in the cluster.
func keepInside(service *manifest.Document) {
	dropAnnotations(service)
	spec := at[fields](service.Object, "spec")
	if spec["type"] == "LoadBalancer" {
		spec["type"] = "ClusterIP"
		delete(spec, "externalTrafficPolicy")
	}
	maps.DeleteFunc(spec, func(key string, value any) bool {
		isFixedAddress := strings.HasPrefix(key, "clusterIP") && !strings.Contains(fmt.Sprint(value), "None")
		isForLoadBalancer := key == "healthCheckNodePort" || strings.Contains(strings.ToLower(key), "loadbalancer")
		return isFixedAddress || isForLoadBalancer || key == "externalIPs"
	})
	for _, port := range objects(list(spec, "ports")) {
		delete(port, "nodePort")
	}
}

// loadBalancedWebPorts returns, as for Expose, the HTTP ports that a load balancer would have opened.
func loadBalancedWebPorts(documents []*manifest.Document) (found []string) {
	for _, document := range documents {
		if kindOf(document) != "Service" || text(document.Object, "spec", "type") != "LoadBalancer" {
			continue
		}
		ports := objects(list(document.Object, "spec", "ports"))
		isWeb := func(port fields) bool {
			return port["name"] == "http" || at[int64](port, "port") == 80 || at[int64](port, "port") == 8080
		}
		if first := slices.IndexFunc(ports, isWeb); first >= 0 {
			found = append(found, fmt.Sprint(document.GetName(), ":", ports[first]["port"]))
		}
	}
	return found
}

// expose returns a route to the Service that wanted names, as NAME or NAME:PORT.
func (a *Adapter) expose(documents []*manifest.Document, wanted string) (*manifest.Document, error) {
	if a.Sharing.Domain == "" {
		return nil, errors.New("previews have no domain here; an administrator can set environments.share.domain")
	}
	name, wantedPort, _ := strings.Cut(wanted, ":")
	var known []string
	for _, document := range documents {
		if kindOf(document) != "Service" {
			continue
		}
		for _, port := range objects(list(document.Object, "spec", "ports")) {
			number := at[int64](port, "port")
			known = append(known, fmt.Sprint(document.GetName(), ":", number))
			if document.GetName() != name || !slices.Contains([]string{"", text(port, "name"), strconv.FormatInt(number, 10)}, wantedPort) {
				continue
			}
			part := MainHost
			if slices.Contains(a.Hosts, part) {
				part = preview.Fit(name, maxPart, "")
			}
			if slices.Contains(a.Hosts, part) {
				part = children.UniqueName(maxPart, wanted, name)
			}
			route := &manifest.Document{Unstructured: *a.Sharing.Route(a.host(part), name, number), File: "--expose"}
			route.SetName("dormouse-" + part)
			return route, nil
		}
	}
	return nil, fmt.Errorf("there is no such Service and port; there are: %s", cmp.Or(strings.Join(known, ", "), "none"))
}
