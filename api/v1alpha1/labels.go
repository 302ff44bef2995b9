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
	// LabelTask and LabelTaskDevice name the RedroidTask of a Job or its pod, and the device that it runs against.
	LabelTask       = "dormouse.dev/task"
	LabelTaskDevice = "dormouse.dev/task-device"

	// AnnotationRun is on a RedroidTask with no schedule. Each new value runs it once more.
	AnnotationRun = "dormouse.dev/run"
	// AnnotationOwner marks a child as "Kind/name". A marked object that has no
	// living controller is taken back, so setting it by hand offers one for adoption.
	AnnotationOwner = "dormouse.dev/owner"
)
