package render

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"dormouse.dev/dormouse/internal/client/preview"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/manifest"
)

const (
	// MainHost is the part of the host name that a route with no host gets, as does the first Service that is exposed.
	MainHost = "www"
	maxPart  = 16
	maxHosts = 64

	ingressKind   = "Ingress.networking.k8s.io"
	httpRouteKind = "HTTPRoute.gateway.networking.k8s.io"
)

// productionOnly matches the annotations that claim a name, an address, a certificate or a listener outside the object's own rules.
var productionOnly = regexp.MustCompile(`/server-alias(-regex)?$|^external-dns\..*(hostname|target)$|^(acme\.)?cert-manager\.io/|` +
	`/tls-acme$|static-ip-name$|/managed-certificates$|^traefik\.ingress\.kubernetes\.io/router\.(entrypoints|tls)`)

// adaptRoutes gives every route hosts of the preview's own, and adds the routes that Expose asks for.
func (a *Adapter) adaptRoutes(documents []*manifest.Document) (kept []*manifest.Document, problems []error) {
	var routes []*manifest.Document
	for _, document := range documents {
		switch kind := kindOf(document); {
		case kind != ingressKind && kind != httpRouteKind:
		case a.Sharing.Domain == "":
			a.note("%s is left out, because previews have no domain here; an administrator can set environments.share.domain",
				describe(document))
			continue
		case document.GetKind() != a.Sharing.RouteKind():
			a.note("%s is left out, because only an %s can lead to a preview here; use one, or --expose",
				describe(document), a.Sharing.RouteKind())
			continue
		default:
			routes = append(routes, document)
		}
		kept = append(kept, document)
	}

	var original []string
	for _, route := range routes {
		original = append(original, hostsOf(route)...)
	}
	parts := a.partsOf(original)
	for _, route := range routes {
		a.rewrite(route, parts)
	}
	a.noteMentions(kept, parts)

	expose := a.Expose
	if len(routes) == 0 && len(expose) == 0 && a.Sharing.Domain != "" {
		expose = loadBalancedWebPorts(kept)
	}
	for _, wanted := range expose {
		route, err := a.expose(kept, wanted)
		if err != nil {
			problems = append(problems, fmt.Errorf("--expose %s: %w", wanted, err))
			continue
		}
		kept = append(kept, route)
	}
	for _, document := range kept {
		if kindOf(document) == "Service" {
			keepInside(document)
		}
	}
	if len(a.Hosts) > maxHosts {
		problems = append(problems, fmt.Errorf("it has %d hosts, and a preview can have %d; switch some off", len(a.Hosts), maxHosts))
	}
	return kept, problems
}

func (a *Adapter) note(format string, args ...any) {
	a.Notes = append(a.Notes, fmt.Sprintf(format, args...))
}

func hostsOf(route *manifest.Document) (hosts []string) {
	for _, rule := range objects(list(route.Object, "spec", "rules")) {
		hosts = append(hosts, text(rule, "host"))
	}
	for _, host := range list(route.Object, "spec", "hostnames") {
		hosts = append(hosts, fmt.Sprint(host))
	}
	return hosts
}

// partsOf returns, for each of the chart's hosts, the part that follows the preview's name in its new host. That is its first
// label, with a hash if two hosts would otherwise become one.
func (a *Adapter) partsOf(hosts []string) map[string]string {
	parts := map[string]string{}
	uses := map[string]int{}
	for _, host := range hosts {
		if _, isKnown := parts[host]; isKnown || host == "" {
			continue
		}
		first, _, _ := strings.Cut(host, ".")
		parts[host] = preview.Fit(strings.TrimPrefix(first, a.Preview.Name+"--"), maxPart, "any")
		uses[parts[host]]++
	}
	for host, part := range parts {
		if uses[part] > 1 && host != a.Sharing.PreviewHost(a.Preview.Name, part) {
			parts[host] = children.UniqueName(maxPart, host, part)
		}
	}
	parts[""] = MainHost
	return parts
}

// host returns a whole host name, and records that the preview has it.
func (a *Adapter) host(part string) string {
	if !slices.Contains(a.Hosts, part) {
		a.Hosts = append(a.Hosts, part)
	}
	return a.Sharing.PreviewHost(a.Preview.Name, part)
}

func (a *Adapter) rewrite(route *manifest.Document, parts map[string]string) {
	dropAnnotations(route)
	spec := child(route.Object, "spec")
	if kindOf(route) == httpRouteKind {
		var hosts items
		for _, host := range list(spec, "hostnames") {
			hosts = append(hosts, a.host(parts[fmt.Sprint(host)]))
		}
		if len(hosts) == 0 {
			hosts = items{a.host(MainHost)}
		}
		spec["hostnames"] = hosts
		a.Sharing.CompleteHTTPRoute(spec)
	} else {
		a.rewriteIngress(route, spec, parts)
	}
	mergeMetadata(route.Object, "annotations", a.Sharing.Annotations)
	mergeMetadata(route.Object, "labels", a.Sharing.Labels)
}

func (a *Adapter) rewriteIngress(ingress *manifest.Document, spec fields, parts map[string]string) {
	if len(list(spec, "rules")) == 0 {
		spec["rules"] = items{fields{}}
	}
	var hosts items
	for _, rule := range objects(list(spec, "rules")) {
		rule["host"] = a.host(parts[text(rule, "host")])
		if !slices.Contains(hosts, rule["host"]) {
			hosts = append(hosts, rule["host"])
		}
		// A default backend would get the requests for every unknown host of the cluster. It becomes each rule's last path.
		paths := list(rule, "http", "paths")
		takesAll := func(path fields) bool { return cmp.Or(text(path, "path"), "/") == "/" && path["pathType"] != "Exact" }
		if backend := spec["defaultBackend"]; backend != nil && !slices.ContainsFunc(objects(paths), takesAll) {
			child(rule, "http")["paths"] = append(paths, fields{"path": "/", "pathType": "Prefix", "backend": backend})
		}
	}
	delete(spec, "defaultBackend")
	a.Sharing.CompleteIngress(spec, ingress.GetName(), hosts)
	if a.Sharing.Ingress.ClassName != "" {
		delete(at[fields](ingress.Object, "metadata", "annotations"), "kubernetes.io/ingress.class")
	}
}

func dropAnnotations(document *manifest.Document) {
	annotations := at[fields](document.Object, "metadata", "annotations")
	maps.DeleteFunc(annotations, func(key string, _ any) bool { return productionOnly.MatchString(key) })
}

// noteMentions tells the user of settings that still have one of the chart's hosts, and so would send visitors to production.
// They are not rewritten, since that host may be meant.
func (a *Adapter) noteMentions(documents []*manifest.Document, parts map[string]string) {
	for _, document := range documents {
		content := maps.Clone(document.Object)
		delete(content, "metadata")
		encoded, _ := json.Marshal(content)
		rest := string(encoded)
		for _, part := range a.Hosts {
			rest = strings.ReplaceAll(rest, a.Sharing.PreviewHost(a.Preview.Name, part), "")
		}
		for _, host := range slices.Sorted(maps.Keys(parts)) {
			if strings.Contains(host, ".") && strings.Contains(rest, host) {
				a.note("%s still names %s, which does not lead to this preview; see --set-host and --set-url", describe(document), host)
			}
		}
	}
}
