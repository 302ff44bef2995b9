package console

import (
	"cmp"
	"net/url"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/kinds"
)

// kind is a kind that the console shows.
type kind struct {
	empty v1alpha1.Object
	list  client.ObjectList
	// isGlobal is true if its objects are in no namespace.
	isGlobal bool
}

func (k kind) name() string { return children.KindOf(k.empty) }

// shown lists the kinds that the console shows. Those that can sleep come from the table of kinds, so a new one needs
// no change here.
var shown = func() []kind {
	all := []kind{
		{empty: &v1alpha1.Preview{}, list: &v1alpha1.PreviewList{}, isGlobal: true},
		{empty: &v1alpha1.PreviewClass{}, list: &v1alpha1.PreviewClassList{}, isGlobal: true},
		{empty: &v1alpha1.Fleet{}, list: &v1alpha1.FleetList{}, isGlobal: true},
		{empty: &v1alpha1.Flow{}, list: &v1alpha1.FlowList{}},
		{empty: &v1alpha1.RedroidTask{}, list: &v1alpha1.RedroidTaskList{}},
		{empty: &v1alpha1.Disk{}, list: &v1alpha1.DiskList{}},
		{empty: &v1alpha1.Snapshot{}, list: &v1alpha1.SnapshotList{}},
		{empty: &v1alpha1.Network{}, list: &v1alpha1.NetworkList{}},
	}
	for _, sleepable := range kinds.Sleeping() {
		all = append(all, kind{empty: sleepable.Object.(v1alpha1.Object), list: sleepable.List})
	}
	return all
}()

func kindNamed(name string) (kind, bool) {
	at := slices.IndexFunc(shown, func(k kind) bool { return k.name() == name })
	if at < 0 {
		return kind{}, false
	}
	return shown[at], true
}

// row is the summary of an object that the overview shows. The console caches nothing else of the object. Times are in
// Unix milliseconds.
type row struct {
	UID       types.UID `json:"uid"`
	Kind      string    `json:"kind"`
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	// Version is the resourceVersion, and Events counts the Events about the object. The object's page reloads when
	// either changes.
	Version string `json:"version"`
	Events  int    `json:"events,omitempty"`

	State   v1alpha1.State `json:"state"`
	Why     string         `json:"why,omitempty"`
	Since   int64          `json:"since,omitempty"`
	Address string         `json:"address,omitempty"`
	// Trouble is set if the object is Stalled or Failed.
	Trouble bool `json:"trouble,omitempty"`

	// Environment is the name of the Environment that the object is a member of.
	Environment string `json:"environment,omitempty"`
	Owner       string `json:"owner,omitempty"`
	Expires     int64  `json:"expires,omitempty"`

	Power   *rowPower `json:"power,omitempty"`
	History []change  `json:"history,omitempty"`

	// isGlobal is true if the object is in no namespace. A preview's row has one all the same.
	isGlobal bool
	// hosts has the address of each of its shared hosts, by the host's name.
	hosts map[string]string
	// sequence is the board's number for its latest change.
	sequence uint64
}

// rightsNamespace returns the namespace in which RBAC grants rights to the object.
func (r *row) rightsNamespace() string {
	if r.isGlobal {
		return ""
	}
	return r.Namespace
}

func (r *row) addHost(address string) {
	parsed, err := url.Parse(address)
	if err != nil || parsed.Host == "" {
		return
	}
	if r.hosts == nil {
		r.hosts = map[string]string{}
	}
	r.hosts[parsed.Hostname()] = parsed.Scheme + "://" + parsed.Host
}

// rowPower has an object's sleep settings and savings. It includes the freed resources, so that a page can keep
// counting the savings of the current sleep by its own clock.
type rowPower struct {
	SleepsAfter    v1alpha1.Duration    `json:"sleepsAfter,omitempty"`
	LastWake       string               `json:"lastWake,omitempty"`
	LastWakeAt     int64                `json:"lastWakeAt,omitempty"`
	Saved          *v1alpha1.Savings    `json:"saved,omitempty"`
	FreedMilliCPU  int64                `json:"freedMilliCPU,omitempty"`
	FreedMemoryMiB int64                `json:"freedMemoryMiB,omitempty"`
	FreedSince     int64                `json:"freedSince,omitempty"`
	Doze           *v1alpha1.DozeStatus `json:"doze,omitempty"`
}

func millis(at *metav1.Time) int64 {
	if at.IsZero() {
		return 0
	}
	return at.UnixMilli()
}

func rowOf(object v1alpha1.Object) row {
	r := row{
		UID:       object.GetUID(),
		Kind:      children.KindOf(object),
		Namespace: object.GetNamespace(),
		Name:      object.GetName(),
		Version:   object.GetResourceVersion(),
		isGlobal:  object.GetNamespace() == "",
	}
	conditions := object.GetCommonStatus().Conditions
	r.Trouble = meta.IsStatusConditionTrue(conditions, v1alpha1.ConditionStalled)
	if ready := meta.FindStatusCondition(conditions, v1alpha1.ConditionReady); ready != nil {
		r.State = "NotReady"
		r.Why = ready.Message
		r.Since = millis(&ready.LastTransitionTime)
		if ready.Status == metav1.ConditionTrue {
			r.State = "Ready"
		}
	}
	switch object := object.(type) {
	case v1alpha1.Sleepable:
		problem := r.Why
		r.describePower(object.GetPowerSpec(), object.GetPowerStatus())
		if r.Trouble && power.IsResting(r.State) {
			// The advice of a crash is to read the logs of a pod that has gone by now.
			cause, _, _ := strings.Cut(problem, "; see why with: kubectl logs")
			r.Why = cause + "; now " + r.Why
		}
	case *v1alpha1.Fleet:
		r.State = cmp.Or(v1alpha1.State(object.Status.State), r.State)
	case *v1alpha1.Preview:
		r.describePreview(object)
	case *v1alpha1.RedroidTask:
		r.State = object.Status.State
		r.Why = object.Status.Why
	case *v1alpha1.Flow:
		if endpoints := object.Status.Endpoints; len(endpoints) > 0 {
			r.Address = cmp.Or(endpoints[0].ExternalURL, endpoints[0].URL)
		}
	}
	if expirable, ok := object.(v1alpha1.Expirable); ok {
		_, lifetime := expirable.GetLifetime()
		r.Expires = millis(lifetime.ExpiresAt)
	}
	r.describeEnvironment(object)
	if r.State == "" {
		r.State = v1alpha1.StatePending
		r.Why = "the controller has yet to see it"
	}
	r.Trouble = r.Trouble || r.State == v1alpha1.StateFailed
	return r
}

func (r *row) describePower(spec v1alpha1.PowerSpec, status *v1alpha1.PowerStatus) {
	r.State = status.State
	r.Why = status.Why
	r.Since = millis(status.Since)
	r.Address = status.Address
	r.Power = &rowPower{
		Saved:          status.Saved,
		FreedMilliCPU:  status.Freed.Cpu().MilliValue(),
		FreedMemoryMiB: status.Freed.Memory().Value() >> 20,
		FreedSince:     millis(status.FreedSince),
		Doze:           status.Doze,
	}
	if spec.Sleep != nil {
		r.Power.SleepsAfter = spec.Sleep.After
	}
	if wake := status.LastWake; wake != nil {
		r.Power.LastWake = power.DescribeWake(*wake)
		r.Power.LastWakeAt = millis(&wake.Time)
	}
}

// describePreview shows a preview in its own namespace, although the object itself is in none.
func (r *row) describePreview(preview *v1alpha1.Preview) {
	r.Namespace = preview.Name
	r.State = preview.Status.State
	r.Why = preview.Status.Why
	r.Since = 0
	r.Owner = preview.Spec.Owner
	r.Expires = millis(preview.Status.ExpiresAt)
	if urls := preview.Status.URLs; len(urls) > 0 {
		r.Address = urls[0]
	}
	for _, address := range preview.Status.URLs {
		r.addHost(address)
	}
}
