package inspect

import (
	"bytes"
	"slices"
	"strings"

	"k8s.io/utils/ptr"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// DefaultPaths are the paths that by convention only probes and scrapers request.
var DefaultPaths = []string{"/healthz", "/livez", "/readyz", "/metrics"}

// DefaultUserAgents are parts of the User-Agent headers of common probes, scrapers, load balancers and uptime monitors.
var DefaultUserAgents = []string{
	"kube-probe/",
	"Prometheus/",
	"Blackbox Exporter/",
	"Blackbox-Exporter/",
	"Envoy/HC",
	"Consul Health Check",
	"Datadog Agent/",
	"ELB-HealthChecker/",
	"Amazon-Route53-Health-Check-Service",
	"GoogleHC/",
	"GoogleStackdriverMonitoring-UptimeChecks",
	"Load Balancer Agent",
	"Edge Health Probe",
	"Azure Traffic Manager Endpoint Monitor",
	"Cloudflare-Healthchecks/",
	"Cloudflare-Traffic-Manager/",
	"UptimeRobot/",
	"Uptime-Kuma/",
	"Pingdom.com_bot",
	"StatusCake",
}

// Rules say which requests are passive.
type Rules struct {
	paths []string
	// userAgents are in lower case.
	userAgents [][]byte
}

var defaultRules = compile(DefaultPaths, DefaultUserAgents)

// CompileRules returns the rules of a target. spec may be nil.
func CompileRules(spec *v1alpha1.PassiveRequests) *Rules {
	switch {
	case spec == nil:
		return defaultRules
	case ptr.Deref(spec.Defaults, true):
		return compile(slices.Concat(spec.Paths, DefaultPaths), slices.Concat(spec.UserAgents, DefaultUserAgents))
	}
	return compile(spec.Paths, spec.UserAgents)
}

func compile(paths, userAgents []string) *Rules {
	rules := &Rules{paths: paths}
	for _, userAgent := range userAgents {
		rules.userAgents = append(rules.userAgents, appendLower(nil, []byte(userAgent)))
	}
	return rules
}

// matchPath reports whether a rule matches a request's target. The query is ignored.
func (r *Rules) matchPath(target []byte) bool {
	path, _, _ := bytes.Cut(target, []byte("?"))
	for _, rule := range r.paths {
		prefix, isPrefix := strings.CutSuffix(rule, "*")
		if string(path) == rule || isPrefix && len(path) >= len(prefix) && string(path[:len(prefix)]) == prefix {
			return true
		}
	}
	return false
}

func (r *Rules) matchUserAgent(value []byte) bool {
	var room [maxLine]byte
	lower := appendLower(room[:0], value)
	for _, part := range r.userAgents {
		if bytes.Contains(lower, part) {
			return true
		}
	}
	return false
}

// appendLower appends text with its ASCII letters in lower case. Unlike bytes.ToLower, it need not allocate.
func appendLower(to, text []byte) []byte {
	for _, char := range text {
		if 'A' <= char && char <= 'Z' {
			char += 'a' - 'A'
		}
		to = append(to, char)
	}
	return to
}
