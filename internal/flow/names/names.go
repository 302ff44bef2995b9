// Package names has the names and ports on which the controller, the modules and the command line agree.
package names

import (
	"net"
	"strconv"
)

// The ports of a module's replica, and of the store.
const (
	GRPCPort   = 7443
	RunsPort   = 8443
	HealthPort = 8081
	StorePort  = 4222
)

const (
	// Store names the store's Deployment, Service and claim.
	Store = "dormouse-flowstore"
	// ModuleRole is the chart's ClusterRole that each module is given within its namespace.
	ModuleRole = "dormouse-flow-module"
)

// Module names a module's Deployment, Service, account and Lease.
func Module(module string) string { return "dormouse-flow-" + module }

// Node names a FlowNode. Neither part can have a dot.
func Node(flow, node string) string { return flow + "." + node }

// Address returns where a Service is reached.
func Address(service, namespace string, port int) string {
	return net.JoinHostPort(service+"."+namespace+".svc", strconv.Itoa(port))
}
