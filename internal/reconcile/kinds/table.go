package kinds

import (
	"time"

	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
)

// All is the table. The command line lists objects in its order.
var All = []Kind{
	{
		Object:          &v1alpha1.Application{},
		List:            &v1alpha1.ApplicationList{},
		Family:          Applications,
		ShortName:       "app",
		HasFinalizer:    true,
		WatchedAsMember: true,
		Backend: &Backend{
			HoldTimeout: 2 * time.Minute,
			PortFields:  []string{"spec.service.ports.port", "spec.deploymentConfig.service.ports.port", "spec.port"},
			PodSelector: func(app client.Object) string { return app.(*v1alpha1.Application).Status.PodSelector },
		},
	},
	{
		Object:       &v1alpha1.SleepGroup{},
		List:         &v1alpha1.SleepGroupList{},
		Family:       Applications,
		ShortName:    "group",
		HasFinalizer: true,
		Backend:      &Backend{HoldTimeout: 5 * time.Minute},
	},

	{
		Object:          &v1alpha1.RedroidInstance{},
		List:            &v1alpha1.RedroidInstanceList{},
		Family:          Android,
		DisplayName:     "device",
		WatchedAsMember: true,
		Backend: &Backend{
			HoldTimeout: 5 * time.Minute,
			PortFields:  []string{"spec.adbPort"},
			DefaultPort: 5555,
			PodSelector: byLabel(v1alpha1.LabelDevice),
		},
	},
	{Object: &v1alpha1.RedroidTask{}, List: &v1alpha1.RedroidTaskList{}, Family: Android, WatchedAsMember: true},

	{
		Object:          &v1alpha1.Instance{},
		List:            &v1alpha1.InstanceList{},
		Family:          Machines,
		ShortName:       "vm",
		HasFinalizer:    true,
		HoldsData:       true,
		WatchedAsMember: true,
		Backend: &Backend{
			HoldTimeout:   5 * time.Minute,
			PortFields:    []string{"spec.ports"},
			DefaultPort:   22,
			OnlyByGateway: true,
		},
	},
	{Object: &v1alpha1.Disk{}, List: &v1alpha1.DiskList{}, Family: Machines, HasFinalizer: true, HoldsData: true, WatchedAsMember: true},
	{Object: &v1alpha1.Snapshot{}, List: &v1alpha1.SnapshotList{}, Family: Machines, HasFinalizer: true, HoldsData: true},
	{Object: &v1alpha1.Network{}, List: &v1alpha1.NetworkList{}, Family: Machines, HasFinalizer: true, WatchedAsMember: true},
	{Object: &v1alpha1.Subnet{}, List: &v1alpha1.SubnetList{}, Family: Machines, HasFinalizer: true, WatchedAsMember: true},
	{Object: &v1alpha1.InstanceType{}, List: &v1alpha1.InstanceTypeList{}, Family: Machines, Author: Administrators, HasFinalizer: true},
	{Object: &v1alpha1.DiskType{}, List: &v1alpha1.DiskTypeList{}, Family: Machines, Author: Administrators},
	{Object: &v1alpha1.Fleet{}, List: &v1alpha1.FleetList{}, Family: Machines, Author: Administrators},

	{
		Object:          &v1alpha1.Devenv{},
		List:            &v1alpha1.DevenvList{},
		Family:          Devenvs,
		HasFinalizer:    true,
		HoldsData:       true,
		WatchedAsMember: true,
		Backend: &Backend{
			HoldTimeout:   5 * time.Minute,
			DefaultPort:   443,
			OnlyByGateway: true,
			PodSelector:   byLabel(v1alpha1.LabelDevenv),
		},
	},

	{Object: &v1alpha1.Environment{}, List: &v1alpha1.EnvironmentList{}, Family: Environments, ShortName: "env"},
	{Object: &v1alpha1.EnvironmentTemplate{}, List: &v1alpha1.EnvironmentTemplateList{}, Family: Environments},

	{Object: &v1alpha1.Preview{}, List: &v1alpha1.PreviewList{}, Family: Previews, Author: Dormouse, HasFinalizer: true},
	{Object: &v1alpha1.PreviewClass{}, List: &v1alpha1.PreviewClassList{}, Family: Previews, Author: Administrators},

	{Object: &v1alpha1.Flow{}, List: &v1alpha1.FlowList{}, Family: Flows, WatchedAsMember: true},
	{Object: &v1alpha1.FlowProject{}, List: &v1alpha1.FlowProjectList{}, Family: Flows},
	{
		Object:  &v1alpha1.FlowModule{},
		List:    &v1alpha1.FlowModuleList{},
		Family:  Flows,
		Backend: &Backend{HoldTimeout: 2 * time.Minute, PodSelector: byLabel(v1alpha1.LabelFlowModule)},
	},
	{Object: &v1alpha1.FlowSignal{}, List: &v1alpha1.FlowSignalList{}, Family: Flows},
	{Object: &v1alpha1.FlowTracker{}, List: &v1alpha1.FlowTrackerList{}, Family: Flows},
	{Object: &v1alpha1.FlowNode{}, List: &v1alpha1.FlowNodeList{}, Family: Flows, Author: Dormouse},

	{Object: &v1alpha1.WakeRoute{}, List: &v1alpha1.WakeRouteList{}, Family: Core, Author: Dormouse},
	{Object: &v1alpha1.PortClaim{}, List: &v1alpha1.PortClaimList{}, Family: Core, Author: Dormouse},
	{Object: &v1alpha1.Tunnel{}, List: &v1alpha1.TunnelList{}, Family: Core, Author: Dormouse},
	{Object: &v1alpha1.SavingsRecord{}, List: &v1alpha1.SavingsRecordList{}, Family: Core, Author: Dormouse, Unwatched: true},
	{Object: &v1alpha1.ConsoleSession{}, List: &v1alpha1.ConsoleSessionList{}, Family: Core, Author: Dormouse, Unwatched: true},
}

// byLabel selects the pods that have the object's name in a label.
func byLabel(label string) func(client.Object) string {
	return func(object client.Object) string { return label + "=" + object.GetName() }
}
