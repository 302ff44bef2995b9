package v1alpha1

const (
	// LabelManagedBy is set to ManagedBy on every child.
	LabelManagedBy = "app.kubernetes.io/managed-by"
	// ManagedBy is the value of LabelManagedBy.
	ManagedBy = "dormouse"

	// LabelApplication selects the pods of an Application that names no selector.
	LabelApplication = "dormouse.dev/application"
	// LabelGateway names the gateway that a pod is a replica of.
	LabelGateway = "dormouse.dev/gateway"
	// LabelDevice names the RedroidInstance that a pod belongs to.
	LabelDevice = "dormouse.dev/device"
	// LabelTask names the RedroidTask of a Job or its pod.
	LabelTask = "dormouse.dev/task"
	// LabelTaskDevice names the device that a task's Job or pod runs against.
	LabelTaskDevice = "dormouse.dev/task-device"
	// LabelInstance names the Instance whose memory a pod reserves.
	LabelInstance = "dormouse.dev/instance"
	// LabelFleet is "true" on the nodes that the chart makes Fleets of.
	LabelFleet = "dormouse.dev/fleet"
	// LabelDevenv names the Devenv that a pod or an Instance belongs to.
	LabelDevenv = "dormouse.dev/devenv"
	// LabelPool names the pool of a hosted Devenv's Node.
	LabelPool = "dormouse.dev/pool"
	// LabelNodeType is the label of nodes and Fleets that a Devenv's selectors match.
	LabelNodeType = "dormouse.dev/nodetype"
	// LabelWatchFilter restricts an Instance to the agents that have this value as their watch filter.
	LabelWatchFilter = "dormouse.dev/watch-filter"
	// LabelNodeAgent is "true" on the pods of the node agent.
	LabelNodeAgent = "dormouse.dev/node-agent"
	// LabelSleepAfter on a namespace gives it a SleepGroup. Its value is that group's spec.sleep.after.
	LabelSleepAfter = "dormouse.dev/sleep-after"

	// AnnotationExclude is "true" on a workload that no SleepGroup may put to sleep.
	AnnotationExclude = "dormouse.dev/exclude"
	// AnnotationDeleteEmptyDirData is "true" on a workload that may sleep although that deletes its emptyDir volumes.
	AnnotationDeleteEmptyDirData = "dormouse.dev/delete-emptydir-data"
	// AnnotationStartAfter on a workload lists those of its SleepGroup that must be ready before it starts, or is "none".
	AnnotationStartAfter = "dormouse.dev/start-after"
	// AnnotationManagedBy makes agents ignore an Instance that something else runs.
	AnnotationManagedBy = "dormouse.dev/managed-by"
	// AnnotationRestart is on an Instance. Each new value restarts its guest.
	AnnotationRestart = "dormouse.dev/restart"
	// AnnotationRun is on a RedroidTask with no schedule. Each new value runs it once more.
	AnnotationRun = "dormouse.dev/run"
	// AnnotationOwner names a child's owner as "Kind/name". The owner adopts an annotated object that has no existing
	// controller, so setting it by hand offers an object for adoption.
	AnnotationOwner = "dormouse.dev/owner"
	// AnnotationRestoreState has the parts of an object's status that it needs after a restore without status. Remove
	// it to have the object start anew.
	AnnotationRestoreState = "dormouse.dev/memento"
)
