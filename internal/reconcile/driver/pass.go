package driver

import (
	"context"
	"sync"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// Pass is one reconcile of one object.
type Pass[T v1alpha1.Object] struct {
	// Object is the copy whose status the pass edits.
	Object T
	// Stored is the object as the API server has it.
	Stored T
	// Now is read once, so that all decisions of the pass agree on the time.
	Now      time.Time
	Client   children.Client
	Children *children.Set
	// Report collects the problems of this pass. The worst one becomes the Ready condition.
	Report health.Report

	driver       *Driver
	requeueAfter time.Duration
	skipStatus   bool
	afterStatus  []func(context.Context) error
	lock         sync.Locker
}

func newPass[T v1alpha1.Object](driver *Driver, object T) *Pass[T] {
	return &Pass[T]{
		Object:   object,
		Stored:   object.DeepCopyObject().(T),
		Now:      driver.Clock.Now(),
		Client:   driver.Client,
		Children: driver.Client.Of(object),
		driver:   driver,
	}
}

// Conditions returns an editor of the object's conditions.
func (p *Pass[T]) Conditions() health.Conditions { return health.ConditionsOf(p.Object) }

// SetReady sets Ready from the worst problem so far. If there is none, the object is ready for the reason given.
func (p *Pass[T]) SetReady(reason, message string) {
	p.Conditions().SetReady(p.Report.Worst(), reason, message)
}

// RequeueAfter asks for another pass after wait at the latest. It ignores a wait that is not positive.
func (p *Pass[T]) RequeueAfter(wait time.Duration) {
	p.requeueAfter = health.Soonest(p.requeueAfter, wait)
}

// Event records an event about the object.
func (p *Pass[T]) Event(eventType, reason, message string) {
	p.driver.RecordEvent(p.Object, eventType, reason, message)
}

// AfterStatus runs action once the status has been stored, and not at all if that fails.
func (p *Pass[T]) AfterStatus(action func(context.Context) error) {
	p.afterStatus = append(p.afterStatus, action)
}

// SkipStatus leaves the stored status as it is. Use it for a status that nobody would have time to read.
func (p *Pass[T]) SkipStatus() { p.skipStatus = true }

// LockUntilStatus acquires lock, and releases it once the status has been stored or the pass has ended. Use it to
// allocate something that is recorded only in status. A pass can have one lock, so further calls do nothing.
func (p *Pass[T]) LockUntilStatus(lock sync.Locker) {
	if p.lock == nil {
		lock.Lock()
		p.lock = lock
	}
}

func (p *Pass[T]) unlock() {
	if p.lock != nil {
		p.lock.Unlock()
		p.lock = nil
	}
}
