// Package restore saves, in an annotation, the few parts of an object's status that cannot be derived again. Backups
// usually leave status out, and without this a restored object would run its Job twice, or lose its disks.
//
// Anyone who may edit the object may write the annotation, so nothing in it may grant access to anything.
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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
)

const formatVersion = 1

// State is the content of the annotation. It is a stored format, and each kind uses only a few of its fields.
type State struct {
	// Runs are the finished Jobs, by name. The entries are small, because a task can have a thousand.
	Runs map[string]Run `json:"runs,omitempty"`
	// Replicas is an adopted workload's count while it is awake.
	Replicas int32 `json:"replicas,omitempty"`
	// ScaledObject names the one that is paused while an adopted workload sleeps.
	ScaledObject string `json:"scaledObject,omitempty"`
	// Origin is the UID that the object was first created with.
	Origin types.UID `json:"origin,omitempty"`
	// Fleet and Addresses say where a machine or a Disk was.
	Fleet     string                             `json:"fleet,omitempty"`
	Addresses map[v1alpha1.DeviceName]netip.Addr `json:"addresses,omitempty"`
	// Restored is the sequence of a machine's latest restore, which must not be done again.
	Restored int64 `json:"restored,omitempty"`
	// Snapshot describes the machine of a Snapshot that has been taken, and TakenAt says when that was.
	Snapshot *v1alpha1.SnapshotSource `json:"snapshot,omitempty"`
	TakenAt  *metav1.Time             `json:"takenAt,omitempty"`
	// Data maps the "Kind/name" of each child with data to the UID that the object had when it last saw that child.
	Data map[string]types.UID `json:"data,omitempty"`
}

// Run is the result of a Job, and the digest of the spec that it was created from.
type Run struct {
	Result v1alpha1.RunResult `json:"result"`
	Digest string             `json:"digest,omitempty"`
}

type envelope struct {
	FormatVersion int `json:"formatVersion"`
	// Name is the object's name. A copy of the object under another name ignores the state.
	Name string `json:"name"`
	State
}

// Of returns the State saved on object. It is empty if the annotation is missing or cannot be read.
func Of(object client.Object) State {
	var found envelope
	text := object.GetAnnotations()[v1alpha1.AnnotationRestoreState]
	if text == "" {
		return State{}
	}
	if err := json.Unmarshal([]byte(text), &found); err != nil {
		return State{}
	}
	if found.FormatVersion != formatVersion || found.Name != object.GetName() {
		return State{}
	}
	return found.State
}

// Keep saves s in the annotation of stored. It updates copies as SetAnnotation does.
func (s State) Keep(ctx context.Context, api children.Client, stored client.Object, copies ...client.Object) (err error) {
	var text []byte
	if !reflect.ValueOf(s).IsZero() {
		text, err = json.Marshal(envelope{formatVersion, stored.GetName(), s})
		if err != nil {
			return err
		}
	}
	return api.SetAnnotation(ctx, v1alpha1.AnnotationRestoreState, string(text), stored, copies...)
}

// Origin returns the UID that object was first created with.
func Origin(object client.Object) types.UID { return cmp.Or(Of(object).Origin, object.GetUID()) }

// ID identifies the data that object has outside the Kubernetes API, and stays the same after a restore. A user can
// forge the origin, so the namespace and name are part of the hash. No origin can then give the ID of another object.
func ID(object client.Object) types.UID {
	name := path.Join(v1alpha1.GroupVersion.Group, children.KindOf(object), object.GetNamespace(), object.GetName()) +
		"/" + string(Origin(object))
	return types.UID(uuid.NewSHA1(uuid.NameSpaceURL, []byte(name)).String())
}

// AddRun adds run, which may be nil, if it has ended.
func (s *State) AddRun(run *v1alpha1.Run) {
	if run == nil || !ended(run.Result) {
		return
	}
	if s.Runs == nil {
		s.Runs = map[string]Run{}
	}
	s.Runs[run.JobName] = Run{run.Result, run.SpecDigest}
}

// RunOf returns the saved result of one of owner's Jobs, or nil if that Job had not finished. The start and end times
// were not saved, so they are set to the time of the restore.
func (s State) RunOf(owner client.Object, job string) *v1alpha1.Run {
	kept := s.Runs[job]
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
