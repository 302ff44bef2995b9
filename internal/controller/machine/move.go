package machine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/control"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// A move has three steps, of which each can be repeated: copy the files, change status.fleet, and remove the old copy. One that is
// abandoned before the second step removes the new copy instead. Each step acts only on a status that has been stored.

const (
	copyRecheck = 250 * time.Millisecond
	// moveRetry is how long a failed move rests. Each attempt hibernates the machine.
	moveRetry = 5 * time.Minute
	// cleanUpRecheck is how often to try to remove a copy from a host that does not answer.
	cleanUpRecheck = 2 * time.Second
)

// mover moves one Instance, Disk or Snapshot.
type mover[T v1alpha1.Placed] struct {
	*Family
	*driver.Pass[T]
	// target is the Fleet that it should be on, or "" if it can stay or go anywhere.
	target string
	// isAtRest is true if its files cannot change.
	isAtRest bool
}

// isWanted reports whether it should leave its Fleet.
func (m mover[T]) isWanted(ctx context.Context) bool {
	_, placement := m.Object.GetPlacement()
	if placement.Fleet == "" || m.Object.GetDeletionTimestamp() != nil {
		return false
	}
	if m.target != "" {
		return m.target != placement.Fleet
	}
	return m.isBeingEmptied(ctx, placement.Fleet)
}

func (f *Family) isBeingEmptied(ctx context.Context, name string) bool {
	var fleet v1alpha1.Fleet
	return f.get(ctx, "", v1alpha1.ObjectName(name), &fleet) == nil && fleet.Spec.Empty
}

// run takes the next step of a move. If one is wanted and none is under way, it calls plan for what the new Fleet must offer, and
// for the Disks that go along. It reports in the condition Moving, since what cannot move may well be ready.
func (m mover[T]) run(ctx context.Context, plan func() (demand, []string, error)) {
	_, placement := m.Object.GetPlacement()
	var err error
	switch {
	case placement.Move != nil:
		err = m.advance(ctx, placement)
	case m.isWanted(ctx):
		err = m.begin(ctx, placement, plan)
	case m.target != "" && m.isBeingEmptied(ctx, placement.Fleet):
		err = fmt.Errorf("its Fleet %s is being emptied, but it is pinned there; change or remove fleetRef", placement.Fleet)
	}
	switch move := placement.Move; {
	case err != nil:
		m.RequeueAfter(roomRecheck)
		m.Conditions().Set(v1alpha1.ConditionMoving, false, v1alpha1.ReasonCannotMove, health.Clip(err.Error()))
	case move != nil:
		m.Conditions().Set(v1alpha1.ConditionMoving, true, v1alpha1.ReasonMoving, "it is moving from "+move.From+" to "+move.To)
	default:
		m.clear()
	}
}

func (m mover[T]) clear() {
	meta.RemoveStatusCondition(&m.Object.GetCommonStatus().Conditions, v1alpha1.ConditionMoving)
}

func (m mover[T]) begin(ctx context.Context, placement *v1alpha1.Placement, plan func() (demand, []string, error)) error {
	m.LockUntilStatus(&m.allocationLock)
	if _, err := m.agentOf(ctx, placement.Fleet); err != nil {
		return err
	}
	d, disks, err := plan()
	if err != nil {
		return err
	}
	if m.target != "" {
		d.pins[m.target] = "where it is to go"
	}
	to, err := m.schedule(ctx, d)
	if err != nil {
		return err
	}
	m.copies.forget(m.Object.GetUID())
	placement.Move = &v1alpha1.Move{From: placement.Fleet, To: to.Name, Disks: disks}
	m.RequeueAfter(copyRecheck)
	return nil
}

func (m mover[T]) advance(ctx context.Context, placement *v1alpha1.Placement) error {
	move := placement.Move
	isStillWanted := m.isWanted(ctx) && (m.target == "" || m.target == move.To)
	m.RequeueAfter(cleanUpRecheck)
	if placement.IsCopying() {
		m.RequeueAfter(copyRecheck)
		if !isStillWanted {
			move.AbandonedAt = &metav1.Time{Time: m.Now}
			return nil
		}
		isCopied, err := m.copy(ctx, move)
		if err != nil {
			move.AbandonedAt = &metav1.Time{Time: m.Now}
			move.Failure = health.Clip(fmt.Sprintf("it stays on %s for now, because it could not be copied to %s: %v", move.From, move.To, err))
			m.Event(corev1.EventTypeWarning, v1alpha1.ReasonCannotMove, move.Failure)
		} else if isCopied {
			placement.Fleet = move.To
		}
		return nil
	}

	m.copies.forget(m.Object.GetUID())
	spare := move.To
	if move.AbandonedAt == nil {
		spare = move.From
		if err := m.bringDisks(ctx, m.Object, move); err != nil {
			return err
		}
	}
	if err := m.removeCopies(ctx, move, spare); err != nil {
		return fmt.Errorf("the Fleet %s has yet to remove its spare copy: %w", spare, err)
	}
	if move.Failure != "" && isStillWanted && m.Now.Before(move.AbandonedAt.Add(moveRetry)) {
		return errors.New(move.Failure)
	}
	placement.Move = nil
	return nil
}

// copy starts the copy if need be, and reports whether it is done.
func (m mover[T]) copy(ctx context.Context, move *v1alpha1.Move) (isDone bool, _ error) {
	cargo, err := m.cargo(ctx, move, true)
	from, fromErr := m.agentOf(ctx, move.From)
	to, toErr := m.agentOf(ctx, move.To)
	if err := errors.Join(err, fromErr, toErr); err != nil || !m.isAtRest {
		return false, err
	}
	return m.copies.run(m.Object.GetUID(), func(ctx context.Context) error {
		// An earlier attempt may have left some.
		if err := remove(ctx, to, cargo); err != nil {
			return err
		}
		for _, c := range slices.Backward(cargo) {
			if err := from.SendTo(ctx, to, c); err != nil {
				return err
			}
		}
		return nil
	})
}

// cargo returns the object, followed by its Disks. With mustBeBound, it fails if one of those is no longer the machine's.
func (m mover[T]) cargo(ctx context.Context, move *v1alpha1.Move, mustBeBound bool) ([]control.Copy, error) {
	cargo := []control.Copy{copyOf(m.Object)}
	for _, name := range move.Disks {
		var disk v1alpha1.Disk
		err := m.Family.Client.Get(ctx, client.ObjectKey{Namespace: m.Object.GetNamespace(), Name: name}, &disk)
		switch user := disk.Status.InstanceRef; {
		case client.IgnoreNotFound(err) != nil:
			return nil, err
		case mustBeBound && (user == nil || user.UID != m.Object.GetUID()):
			return nil, fmt.Errorf("the Disk %s has left it meanwhile", name)
		case err == nil:
			cargo = append(cargo, copyOf(&disk))
		}
	}
	return cargo, nil
}

func copyOf(object v1alpha1.Placed) control.Copy {
	id, _ := object.GetPlacement()
	return control.Copy{Resource: strings.ToLower(children.KindOf(object)) + "s", Key: client.ObjectKeyFromObject(object), ID: id}
}

// bringDisks records that the Disks of a machine that has moved are on its new Fleet.
func (f *Family) bringDisks(ctx context.Context, machine client.Object, move *v1alpha1.Move) error {
	for _, name := range move.Disks {
		var disk v1alpha1.Disk
		if err := f.get(ctx, machine.GetNamespace(), v1alpha1.ObjectName(name), &disk); err != nil {
			return err
		}
		if disk.Status.Fleet == move.From {
			disk.Status.Fleet = move.To
			if err := f.Client.Status().Update(ctx, &disk, children.FieldOwner); err != nil {
				return err
			}
		}
	}
	return nil
}

// removeCopies takes a Fleet that has been deleted to have no copies.
func (m mover[T]) removeCopies(ctx context.Context, move *v1alpha1.Move, fleet string) error {
	if err := m.Family.Client.Get(ctx, client.ObjectKey{Name: fleet}, &v1alpha1.Fleet{}); err != nil {
		return client.IgnoreNotFound(err)
	}
	cargo, cargoErr := m.cargo(ctx, move, false)
	agent, err := m.agentOf(ctx, fleet)
	if err := errors.Join(cargoErr, err); err != nil {
		return err
	}
	return remove(ctx, agent, cargo)
}

func remove(ctx context.Context, agent control.Agent, cargo []control.Copy) error {
	for _, c := range cargo {
		if err := agent.Remove(ctx, c); err != nil {
			return err
		}
	}
	return nil
}

func (f *Family) agentOf(ctx context.Context, name string) (control.Agent, error) {
	var fleet v1alpha1.Fleet
	if f.get(ctx, "", v1alpha1.ObjectName(name), &fleet) != nil || !isReady(&fleet) {
		return control.Agent{}, fmt.Errorf("the Fleet %s is not ready", name)
	}
	return control.AgentOf(&fleet, f.Identity), nil
}

// fleetsOf returns the Fleets on which object has files, or is about to.
func fleetsOf[T v1alpha1.Placed](object T) []string {
	_, placement := object.GetPlacement()
	if move := placement.Move; move != nil {
		return []string{move.From, move.To}
	}
	return []string{placement.Fleet}
}

func nameOf(ref *v1alpha1.NameRef) string {
	if ref == nil {
		return ""
	}
	return string(ref.Name)
}
