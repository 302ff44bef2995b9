package v1alpha1

import metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

// MaxGroupWorkloads is how many workloads one SleepGroup can put to sleep.
const MaxGroupWorkloads = 100

// SleepGroup lets workloads that something else installed sleep and wake as one, behind the Services that they have.
//
// +kubebuilder:object:root=true
// +kubebuilder:subresource:status
// +kubebuilder:resource:categories=dormouse
// +kubebuilder:printcolumn:name="State",type=string,JSONPath=`.status.state`
// +kubebuilder:printcolumn:name="Ready",type=string,JSONPath=`.status.conditions[?(@.type=="Ready")].status`
// +kubebuilder:printcolumn:name="Covered",type=string,JSONPath=`.status.conditions[?(@.type=="Covered")].status`
// +kubebuilder:printcolumn:name="Why",type=string,JSONPath=`.status.why`,priority=1
// +kubebuilder:printcolumn:name="Age",type=date,JSONPath=`.metadata.creationTimestamp`
// +kubebuilder:validation:XValidation:rule="self.metadata.name.size() <= 63",message="metadata.name is also the value of a label, so it must be at most 63 characters"
type SleepGroup struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	// spec says which workloads sleep, and when. With none, the whole namespace sleeps after 15 minutes.
	// +optional
	// +kubebuilder:default={}
	Spec SleepGroupSpec `json:"spec"`

	// status says what is running, and why.
	// +optional
	Status SleepGroupStatus `json:"status,omitzero"`
}

// GetPowerSpec implements Sleepable. A SleepGroup has no purpose but sleep, so it sleeps even if spec.sleep is unset.
func (g *SleepGroup) GetPowerSpec() PowerSpec {
	spec := g.Spec.PowerSpec
	if spec.Sleep == nil {
		spec.Sleep = &SleepSpec{After: "15m"}
	}
	return spec
}

// GetPowerStatus implements Sleepable.
func (g *SleepGroup) GetPowerStatus() *PowerStatus { return &g.Status.PowerStatus }

// GetCommonStatus implements Object.
func (g *SleepGroup) GetCommonStatus() *CommonStatus { return &g.Status.CommonStatus }

// SleepGroupList is a list of SleepGroups.
//
// +kubebuilder:object:root=true
type SleepGroupList struct {
	metav1.TypeMeta `json:",inline"`
	metav1.ListMeta `json:"metadata,omitempty"`
	Items           []SleepGroup `json:"items"`
}

// SleepGroupSpec may set one of selector, release and workloads. With none, the group has every workload of its namespace.
//
// +kubebuilder:validation:XValidation:rule="[has(self.selector), has(self.release), has(self.workloads)].filter(x, x).size() <= 1",message="set only one of selector, release and workloads"
// +kubebuilder:validation:XValidation:rule="!has(self.sleep) || !has(self.sleep.allowFrom) || self.sleep.allowFrom.all(s, has(s.passive) && s.passive)",message="a SleepGroup admits whoever your NetworkPolicies admit, so sleep.allowFrom can only mark clients as passive; add passive: true, or remove the entry"
type SleepGroupSpec struct {
	PowerSpec `json:",inline"`

	// selector picks workloads by their own labels.
	// +optional
	Selector *metav1.LabelSelector `json:"selector,omitempty"`

	// release picks the workloads of a Helm release.
	// +optional
	// +kubebuilder:validation:MinLength=1
	// +kubebuilder:validation:MaxLength=63
	Release string `json:"release,omitempty"`

	// workloads picks workloads by name.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MinItems=1
	// +kubebuilder:validation:MaxItems=100
	Workloads []WorkloadName `json:"workloads,omitempty"`

	// exclude lists workloads that keep running. Their connections to the group are use, like anyone else's.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=100
	Exclude []WorkloadName `json:"exclude,omitempty"`

	// cronJobs is Wake, to wake the group for each run of a CronJob, or Suspend, to skip the runs while it sleeps.
	// Defaults to Wake.
	// +optional
	CronJobs CronJobPolicy `json:"cronJobs,omitempty"`

	// deleteEmptyDirData lists the workloads that may sleep although that deletes their emptyDir and ephemeral volumes.
	// Any other that has such a volume keeps running.
	// +optional
	// +listType=set
	// +kubebuilder:validation:MaxItems=100
	DeleteEmptyDirData []WorkloadName `json:"deleteEmptyDirData,omitempty"`
}

// WorkloadName names a workload of the same namespace as KIND/NAME, such as Deployment/web.
//
// +kubebuilder:validation:MaxLength=265
// +kubebuilder:validation:XValidation:rule="self.matches('^(Deployment|StatefulSet|CronJob)/[-.a-z0-9]+$')",message="must be Deployment/NAME, StatefulSet/NAME or CronJob/NAME"
type WorkloadName string

// CronJobPolicy says what becomes of a group's CronJobs while it sleeps.
//
// +kubebuilder:validation:Enum=Wake;Suspend
type CronJobPolicy string

// The policies for CronJobs.
const (
	CronJobsWake    CronJobPolicy = "Wake"
	CronJobsSuspend CronJobPolicy = "Suspend"
)

// SleepGroupStatus is what the controller has observed of a SleepGroup.
type SleepGroupStatus struct {
	CommonStatus `json:",inline"`
	PowerStatus  `json:",inline"`

	// members are the workloads that sleep and wake with the group, in the order in which they start.
	// +optional
	// +listType=atomic
	Members []GroupMember `json:"members,omitempty"`

	// services lists the ports at which a connection wakes the group.
	// +optional
	// +listType=atomic
	Services []GroupService `json:"services,omitempty"`

	// exceptions lists what the group selects but leaves running, and the Services that cannot wake it. It has at most 50.
	// +optional
	// +listType=atomic
	Exceptions []GroupException `json:"exceptions,omitempty"`

	// scaleResets counts the sleeps in a row that something ended by resetting a workload's scale. At three, the group
	// stops sleeping.
	// +optional
	ScaleResets int32 `json:"scaleResets,omitempty"`

	// scaleResetBy is the field manager that did so last.
	// +optional
	ScaleResetBy string `json:"scaleResetBy,omitempty"`
}

// GroupMember is one workload of a SleepGroup.
type GroupMember struct {
	// workload is KIND/NAME.
	Workload string `json:"workload"`

	// state is what it is doing now, in one word.
	State State `json:"state"`

	// since is when it entered that state.
	Since metav1.Time `json:"since"`

	// why says what it waits for, or what is wrong with it.
	// +optional
	Why string `json:"why,omitempty"`

	// startsAfter lists the members that must be ready before it starts. They stop after it.
	// +optional
	// +listType=atomic
	StartsAfter []string `json:"startsAfter,omitempty"`

	// neverReady says that it was broken, or listened on no port, when the group was last awake. A wake does not wait for it.
	// +optional
	NeverReady bool `json:"neverReady,omitempty"`
}

// GroupService is one port of a Service that wakes a SleepGroup.
type GroupService struct {
	// address is the host and port at which pods of the cluster reach it.
	Address string `json:"address"`

	// connectPort is its number for dormouse connect. That is its own, unless another Service of the group has it.
	ConnectPort int32 `json:"connectPort"`
}

// GroupException is something that a SleepGroup cannot put to sleep, or cannot be woken through.
type GroupException struct {
	// object is KIND/NAME.
	Object string `json:"object"`

	// reason is the cause in one word.
	Reason string `json:"reason"`

	// message gives the cause and the remedy.
	Message string `json:"message"`
}
