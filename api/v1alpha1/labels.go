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

	// AnnotationOwner marks a child as "Kind/name". A marked object that has no
	// living controller is taken back, so setting it by hand offers one for adoption.
	AnnotationOwner = "dormouse.dev/owner"
)
