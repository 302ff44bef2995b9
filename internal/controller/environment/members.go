package environment

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

// member is one entry of status.members during a reconcile.
type member struct {
	*v1alpha1.MemberStatus
	// live is nil if the object does not exist, or if this Environment does not own it.
	live *unstructured.Unstructured
	// sleepable is live as a typed object, or nil if its kind cannot sleep.
	sleepable v1alpha1.Sleepable
	failed    bool
	// current is true if the object has the planned revision.
	current bool
	// settled is true if it is current and ready, and all the members that it needs are settled.
	settled bool
}

// observe reads a member's object from the cache if its kind is watched, and otherwise from the API server as the
// ServiceAccount. It returns nil if the Environment has no such object.
func (p *pass) observe(ctx context.Context, ref v1alpha1.MemberRef) (*unstructured.Unstructured, error) {
	key := client.ObjectKey{Namespace: p.env.Namespace, Name: ref.ObjectName}
	kind := kindIn(ref)
	live := &unstructured.Unstructured{}
	var err error
	if empty := p.watched[kind]; empty != nil {
		typed := empty.DeepCopyObject().(client.Object)
		err = p.Client.Get(ctx, key, typed)
		if err == nil {
			live.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(typed)
			live.SetGroupVersionKind(kind)
		}
	} else {
		live.SetGroupVersionKind(kind)
		err = p.account.Get(ctx, key, live)
	}
	if apierrors.IsNotFound(err) || meta.IsNoMatchError(err) || err == nil && !p.Children.Owns(live) {
		return nil, nil
	}
	return live, explain(p.env, ref, err)
}

// fingerprint changes when anyone changes an object's spec, its labels or its owners.
func fingerprint(live *unstructured.Unstructured) string {
	version := live.GetResourceVersion()
	if live.GetGeneration() != 0 {
		version = strconv.FormatInt(live.GetGeneration(), 10)
	}
	digest, _ := children.Digest(&metav1.ObjectMeta{
		UID:             live.GetUID(),
		ResourceVersion: version,
		Labels:          live.GetLabels(),
		OwnerReferences: live.GetOwnerReferences(),
	})
	return digest
}

// reconcileMembers applies the members in dependency order, and records the status of each. If plan is nil, it only
// records their status.
func (p *pass) reconcileMembers(ctx context.Context, plan []planned) {
	for i := range p.env.Status.Members {
		m := &member{MemberStatus: &p.env.Status.Members[i]}
		awaited := slices.DeleteFunc(slices.Clone(m.Needs), func(need string) bool {
			return slices.ContainsFunc(p.members, func(other *member) bool { return other.Name == need && other.settled })
		})
		p.members = append(p.members, m)
		var err error
		m.live, err = p.observe(ctx, m.MemberRef)
		if err != nil {
			p.Report.Add(err)
			m.Ready = false
			m.Why = health.Clip(err.Error())
			continue
		}
		// A Job or Pod that has completed is not run again, even if somebody has deleted it.
		done := m.live == nil && m.State == v1alpha1.StateCompleted && replacedOnChange(kindIn(m.MemberRef).GroupKind())
		if plan != nil {
			revision := revisionOf(plan[i].object)
			m.current = m.live != nil && revisionOf(m.live) == revision || done && m.Revision == revision
			missing := restore.Awaited(p.env, m.Kind, m.ObjectName)
			drifted := m.current && m.live != nil && fingerprint(m.live) != m.Seen
			due := !m.current && len(awaited) == 0
			switch {
			case missing != nil && m.live == nil && !done:
				err = missing
			case drifted || due:
				err = explain(p.env, m.MemberRef, p.apply(ctx, m, plan[i].object))
				done = false
			}
			p.Report.Add(err)
		}
		if !done {
			p.recordHealth(m)
			p.Report.Add(explain(p.env, m.MemberRef, p.seal(ctx, m)))
		}
		if m.current {
			p.Report.Add(m.followTrial(plan[i].object))
		}
		switch {
		case err != nil:
			m.Ready = false
			m.Why = health.Clip(err.Error())
		case plan != nil && !m.current && len(awaited) > 0:
			m.Ready = false
			m.failed = false
			m.Why = "it waits for " + health.Some(awaited)
		case done:
			m.Ready = true
			m.Why = ""
		}
		m.settled = m.current && m.Ready && len(awaited) == 0
	}
}

func (p *pass) apply(ctx context.Context, m *member, wanted *unstructured.Unstructured) error {
	if m.live != nil && !m.current && replacedOnChange(kindOf(m.live)) {
		// Delete in the foreground, so that the old run has ended before the new one starts.
		err := p.Children.Delete(ctx, m.live, metav1.DeletePropagationForeground)
		m.live.SetDeletionTimestamp(&metav1.Time{Time: p.Now})
		return err
	}
	object := wanted.DeepCopy()
	if err := p.Children.Apply(ctx, object, children.Policy{}); err != nil {
		return err
	}
	m.live = object
	m.Revision = revisionOf(object)
	m.Seen = fingerprint(object)
	m.current = m.Revision == revisionOf(wanted)
	return nil
}

// recordHealth copies the health of a member's object to its entry in status.
func (p *pass) recordHealth(m *member) {
	s := memberHealth{state: v1alpha1.StatePending, why: "it has yet to be made"}
	if m.live != nil {
		typed, _ := p.Client.Scheme().New(m.live.GroupVersionKind())
		_, isOurs := typed.(v1alpha1.Object)
		sleepable, ok := typed.(v1alpha1.Sleepable)
		// A FlowModule sleeps with the flows of its namespace, and not with an Environment.
		_, isModule := typed.(*v1alpha1.FlowModule)
		if ok && !isModule && runtime.DefaultUnstructuredConverter.FromUnstructured(m.live.Object, sleepable) == nil {
			m.sleepable = sleepable
			m.Address = cmp.Or(sleepable.GetPowerStatus().Address, m.Address)
		}
		s = assess(m.live, isOurs)
	}
	m.State = s.state
	m.Ready = s.ready
	m.Awake = s.awake
	m.Why = health.Clip(s.why)
	m.failed = s.failed
}
