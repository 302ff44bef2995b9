// Package v1alpha1 defines the kinds of the dormouse.dev API.
//
// +kubebuilder:object:generate=true
// +groupName=dormouse.dev
package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// GroupVersion names this API.
var GroupVersion = schema.GroupVersion{Group: "dormouse.dev", Version: "v1alpha1"}

// AddToScheme registers every kind of this API.
func AddToScheme(scheme *runtime.Scheme) error {
	scheme.AddKnownTypes(GroupVersion,
		&Application{}, &ApplicationList{},
		&SleepGroup{}, &SleepGroupList{},
		&RedroidInstance{}, &RedroidInstanceList{},
		&RedroidTask{}, &RedroidTaskList{},
		&Fleet{}, &FleetList{},
		&Instance{}, &InstanceList{},
		&InstanceType{}, &InstanceTypeList{},
		&Disk{}, &DiskList{},
		&Snapshot{}, &SnapshotList{},
		&DiskType{}, &DiskTypeList{},
		&Network{}, &NetworkList{},
		&Subnet{}, &SubnetList{},
		&Devenv{}, &DevenvList{},
		&Environment{}, &EnvironmentList{}, &EnvironmentTemplate{}, &EnvironmentTemplateList{},
		&Preview{}, &PreviewList{}, &PreviewClass{}, &PreviewClassList{},
		&WakeRoute{}, &WakeRouteList{},
		&PortClaim{}, &PortClaimList{},
		&Tunnel{}, &TunnelList{},
		&SavingsRecord{}, &SavingsRecordList{},
		&ConsoleSession{}, &ConsoleSessionList{},
		&Flow{}, &FlowList{}, &FlowProject{}, &FlowProjectList{}, &FlowNode{}, &FlowNodeList{},
		&FlowModule{}, &FlowModuleList{}, &FlowSignal{}, &FlowSignalList{}, &FlowTracker{}, &FlowTrackerList{},
	)
	metav1.AddToGroupVersion(scheme, GroupVersion)
	return nil
}
