package v1alpha1

// Labels of the flow family.
const (
	// LabelFlow names the Flow of a FlowNode.
	LabelFlow = "dormouse.dev/flow"
	// LabelFlowModule names the FlowModule that a pod is a replica of.
	LabelFlowModule = "dormouse.dev/flow-module"
)

// Reasons of the flow family's conditions.
const (
	ReasonFlowRunning      = "Running"
	ReasonFlowInvalid      = "InvalidFlow"
	ReasonModuleNotFound   = "ModuleNotFound"
	ReasonModuleNotReady   = "ModuleNotReady"
	ReasonNodeFailing      = "NodeFailing"
	ReasonStoreUnavailable = "StoreUnavailable"
	ReasonFlowsNotReady    = "FlowsNotReady"
	ReasonFlowNotFound     = "FlowNotFound"
	ReasonSignalDelivered  = "Delivered"
	ReasonRunFailed        = "RunFailed"
	ReasonCapturing        = "Capturing"
)
