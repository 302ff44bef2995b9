// Package node is the node agent. It tells the controller who uses the pods that clients reach directly, past the gateway, and
// it makes pods doze.
//
// For each pod that the controller names, a watcher opens two sockets in the pod's network namespace: a tap, to which the
// kernel copies the first packets of each use, and one to list the pod's connections. It also looks at the pod's processes,
// for kubectl exec. Nothing is installed in the pod or on the node, and no packet waits for the agent.
//
// The dozer pages out the pods that the controller tells it to, and has a watcher of its own on each, for the first sign of use.
//
// The ledger decides what is use, and the pace when a pod is paged out. Both are pure, and so are the filter and the parser of
// packets.
package node
