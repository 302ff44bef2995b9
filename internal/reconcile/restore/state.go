// Package restore keeps, in an annotation, the little of an object's status that could not be found out again.
// Backups usually leave status out, and without this a restored object would run its Job twice, or lose its disks.
//
// Whoever may edit the object may write the annotation, so nothing in it may grant anything.
package restore

import (
	"cmp"
	"context"
	"encoding/json"
	"net/netip"
	"path"
	"reflect"
	"slices"

	"github.com/google/uuid"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
)

const formatVersion = 1

// State is a stored format. Each kind uses a few of its fields.
type State struct {
	// Runs have ended. They are by their Jobs' names, and terse, since a task can have a thousand.
	Runs map[string]Run `json:"runs,omitempty"`
	// Replicas is an adopted workload's count while it is awake.
	Replicas int32 `json:"replicas,omitempty"`
	// Origin is the UID that the object was first created with.
	Origin types.UID `json:"origin,omitempty"`
	// Fleet and Addresses say where a machine or a Disk was.
	Fleet     string                             `json:"fleet,omitempty"`
	Addresses map[v1alpha1.DeviceName]netip.Addr `json:"addresses,omitempty"`
	// Data has the children that hold data, as "Kind/name", each with the UID that the object had when it last saw them.
	Data map[string]types.UID `json:"data,omitempty"`
}

// Run is how a Job ended, and the digest of what it was made from.
type Run struct {
	Result v1alpha1.RunResult `json:"result"`
	Digest string             `json:"digest,omitempty"`
}

type envelope struct {
	FormatVersion int `json:"formatVersion"`
	// Name lets a copy under another name start anew.
	Name string `json:"name"`
	State
}

// Of returns what object remembers, which is nothing if its annotation cannot be read.
func Of(object client.Object) State {
	var found envelope
	text := object.GetAnnotations()[v1alpha1.AnnotationRestoreState]
	if text == "" || json.Unmarshal([]byte(text), &found) != nil || found.FormatVersion != formatVersion || found.Name != object.GetName() {
		return State{}
	}
	return found.State
}

// Keep makes m what stored remembers. copies are as for SetAnnotation.
func (m State) Keep(ctx context.Context, api children.Client, stored client.Object, copies ...client.Object) (err error) {
	var text []byte
	if !reflect.ValueOf(m).IsZero() {
		text, err = json.Marshal(envelope{formatVersion, stored.GetName(), m})
		if err != nil {
			return err
		}
	}
	return api.SetAnnotation(ctx, v1alpha1.AnnotationRestoreState, string(text), stored, copies...)
}

// Origin returns the UID that object was first created with.
func Origin(object client.Object) types.UID { return cmp.Or(Of(object).Origin, object.GetUID()) }

// ID names the data that object has outside the API, and is the same again after a restore.
// An author can choose the origin, so the namespace and name go into it: no choice then leads to another object's data.
func ID(object client.Object) types.UID {
	name := path.Join(v1alpha1.GroupVersion.Group, children.KindOf(object), object.GetNamespace(), object.GetName()) +
		"/" + string(Origin(object))
	return types.UID(uuid.NewSHA1(uuid.NameSpaceURL, []byte(name)).String())
}

// AddRun adds run, which may be nil, if it has ended.
func (m *State) AddRun(run *v1alpha1.Run) {
	if run == nil || !ended(run.Result) {
		return
	}
	if m.Runs == nil {
		m.Runs = map[string]Run{}
	}
	m.Runs[run.JobName] = Run{run.Result, run.SpecDigest}
}

// RunOf returns the record of one of owner's Jobs if that has ended, and otherwise nil. Its times are those of the restore.
func (m State) RunOf(owner client.Object, job string) *v1alpha1.Run {
	kept := m.Runs[job]
	if !ended(kept.Result) {
		return nil
	}
	run := &v1alpha1.Run{
		JobName:    job,
		SpecDigest: kept.Digest,
		Result:     kept.Result,
		StartTime:  owner.GetCreationTimestamp(),
		EndTime:    new(owner.GetCreationTimestamp()),
	}
	if run.Result != v1alpha1.RunSucceeded {
		run.Message = "that was before it was restored from a backup"
	}
	return run
}

func ended(result v1alpha1.RunResult) bool {
	return slices.Contains([]v1alpha1.RunResult{v1alpha1.RunSucceeded, v1alpha1.RunFailed, v1alpha1.RunRemoved}, result)
}
