// Package names defines the object names and ports that the controller, the modules and the CLI must agree on.
package names

import (
	"net"
	"strconv"
	"time"
)

// The ports of a module's replica, and of the store.
const (
	GRPCPort   = 7443
	RunsPort   = 8443
	HealthPort = 8081
	StorePort  = 4222
)

const (
	// Store is the name of the store's Deployment, Service and PersistentVolumeClaim.
	Store = "dormouse-flowstore"
	// PastRuns is the Secret that has the runs of replicas which have ended.
	PastRuns = "dormouse-flow-runs"
	// ModuleRole is the chart's ClusterRole that is bound to each module within its namespace.
	ModuleRole = "dormouse-flow-module"
)

// Module returns the name of a module's Deployment, Service, ServiceAccount and Lease.
func Module(module string) string { return "dormouse-flow-" + module }

// Node returns the name of a FlowNode. It is unambiguous, because neither a flow's name nor a node's may contain a dot.
func Node(flow, node string) string { return flow + "." + node }

// Address returns the in-cluster HOST:PORT of a Service.
func Address(service, namespace string, port int) string {
	return net.JoinHostPort(service+"."+namespace+".svc", strconv.Itoa(port))
}

// OTLPHeadersVariable is OpenTelemetry's own environment variable for the headers that a collector needs.
const OTLPHeadersVariable = "OTEL_EXPORTER_OTLP_HEADERS"

// MemoryLimitVariable is the environment variable that gives a module its memory limit in bytes, if it has one.
const MemoryLimitVariable = "DORMOUSE_MEMORY_LIMIT"

// LongestDrain is how long a replica that was stopped for a sleep goes on with the runs that it has accepted.
const LongestDrain = time.Hour
