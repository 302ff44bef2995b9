package v1alpha1

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Placement says which host has an object's files.
type Placement struct {
	// fleet names its host. It changes only by a move.
	// +optional
	// +kubebuilder:validation:MaxLength=253
	Fleet string `json:"fleet,omitempty"`

	// move is set while it moves to another Fleet.
	// +optional
	Move *Move `json:"move,omitempty"`
}

// Move is a move between two hosts. The copy that counts is always the one on the Fleet that status.fleet names. That
// changes in one write, once the new copy is whole, and the other copy is then removed.
type Move struct {
	// from names the Fleet that it leaves.
	From string `json:"from"`

	// to names the Fleet that it goes to.
	To string `json:"to"`

	// disks names the Disks that go with a machine.
	// +optional
	// +listType=atomic
	Disks []string `json:"disks,omitempty"`

	// abandonedAt is set once it is certain to stay where it is. What has been copied is then removed.
	// +optional
	AbandonedAt *metav1.Time `json:"abandonedAt,omitempty"`

	// failure says why the move was abandoned, unless it was no longer wanted.
	// +optional
	// +kubebuilder:validation:MaxLength=1024
	Failure string `json:"failure,omitempty"`
}

// IsCopying reports whether its files are being copied, and so must not change.
func (p *Placement) IsCopying() bool {
	return p.Move != nil && p.Move.AbandonedAt == nil && p.Fleet == p.Move.From
}

// Placed is an object that has files on a Fleet.
//
// +kubebuilder:object:generate=false
type Placed interface {
	Object
	// GetPlacement returns the id of its files, and where they are.
	GetPlacement() (types.UID, *Placement)
}

// GetPlacement implements Placed.
func (i *Instance) GetPlacement() (types.UID, *Placement) { return i.Status.ID, &i.Status.Placement }

// GetPlacement implements Placed.
func (d *Disk) GetPlacement() (types.UID, *Placement) { return d.Status.ID, &d.Status.Placement }

// GetPlacement implements Placed.
func (s *Snapshot) GetPlacement() (types.UID, *Placement) { return s.Status.ID, &s.Status.Placement }

// ConditionMoving is present only while something should move to another Fleet, and says whether it is doing so.
const ConditionMoving = "Moving"
