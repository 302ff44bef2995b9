package environment

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/restore"
)

// acceptPlan records plan in status, if a dry run of every changed member succeeds. So an invalid edit changes no
// member at all.
func (p *pass) acceptPlan(ctx context.Context, plan []planned, stopped bool) error {
	parts := []string{string(p.env.Spec.ServiceAccountName)}
	for _, member := range plan {
		parts = append(parts, revisionOf(member.object))
		parts = append(parts, member.needs...)
	}
	revision, err := children.Digest(&struct{ Parts []string }{parts})
	if err != nil {
		return err
	}
	if revision != p.env.Status.Revision {
		if stopped {
			return health.Waiting(v1alpha1.ReasonRollingOut, "its members are made, or changed, once it is resumed")
		}
		for _, member := range plan {
			if err := p.dryRun(ctx, member); err != nil {
				return err
			}
		}
	}
	p.env.Status.Revision = revision
	listMembers(&p.env.Status, plan, restore.Of(p.env))
	return nil
}

// dryRun checks that the API server would accept a member's object.
func (p *pass) dryRun(ctx context.Context, member planned) error {
	object := member.object.DeepCopy()
	namespaced, err := p.account.IsObjectNamespaced(object)
	if err != nil {
		return explain(p.env, member.MemberRef, err)
	}
	if !namespaced {
		return health.Stalled(v1alpha1.ReasonMemberInvalid,
			"member %s: a %s belongs to no namespace, so it cannot be a member; create it apart from the template",
			member.Name, member.Kind)
	}
	live, err := p.observe(ctx, member.MemberRef)
	if err != nil || live != nil && revisionOf(live) == revisionOf(object) {
		return err
	}
	// Admission rejects a pod until its ServiceAccount exists, and that may be a member that it needs.
	if kindOf(object) == pod && len(member.needs) > 0 {
		return nil
	}
	// An update of an immutable object would be rejected, so test its creation under another name.
	if live != nil && replacedOnChange(kindOf(object)) {
		object.SetName(children.UniqueName(validation.DNS1123LabelMaxLength, "trial", object.GetName()))
	}
	err = p.childrenAs(client.NewDryRunClient(p.account)).Apply(ctx, object, children.Policy{})
	// Ignore two dry-run errors. Conflict means that the object exists and will be adopted again. NotFound means that
	// it refers to a member that has not been created yet, as a RoleBinding may.
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) && len(member.needs) > 0 {
		return nil
	}
	return explain(p.env, member.MemberRef, err)
}

// listMembers sets status.members from plan, and moves the members that are no longer in it to status.removed.
func listMembers(status *v1alpha1.EnvironmentStatus, plan []planned, restored restore.State) {
	former := status.Members
	status.Members = nil
	for _, member := range plan {
		entry := v1alpha1.MemberStatus{State: v1alpha1.StatePending}
		at := slices.IndexFunc(former, func(old v1alpha1.MemberStatus) bool { return sameObject(old.MemberRef, member.MemberRef) })
		if at >= 0 {
			entry = former[at]
		} else if run, done := restored.Runs[member.ObjectName]; done && len(former) == 0 {
			entry.State = v1alpha1.StateCompleted
			entry.Revision = run.Digest
		}
		entry.MemberRef = member.MemberRef
		entry.Needs = member.needs
		entry.Follows = member.follows
		entry.Address = member.address
		entry.URL = member.url
		status.Members = append(status.Members, entry)
	}
	for _, old := range former {
		status.Removed = append(status.Removed, v1alpha1.RemovedMember{MemberRef: old.MemberRef})
	}
	status.Removed = slices.DeleteFunc(status.Removed, func(old v1alpha1.RemovedMember) bool {
		return slices.ContainsFunc(plan, func(member planned) bool { return sameObject(old.MemberRef, member.MemberRef) })
	})
}

// prune deletes removed members once the others have rolled out, because the old versions of those may still use them.
func (p *pass) prune(ctx context.Context) {
	rolledOut := !slices.ContainsFunc(p.members, func(m *member) bool { return !m.settled })
	var left []v1alpha1.RemovedMember
	for _, old := range p.env.Status.Removed {
		// Do not wait if the member has only changed its kind. The new object may need the names of the old one's
		// children.
		due := rolledOut || slices.ContainsFunc(p.members, func(m *member) bool { return m.Name == old.Name })
		if due && !old.Kept {
			gone, err := p.remove(ctx, &old)
			p.Report.Add(err)
			if gone {
				continue
			}
		}
		left = append(left, old)
	}
	p.env.Status.Removed = left
}

// remove deletes a member that is no longer in the template. One that stores data is marked as kept instead.
func (p *pass) remove(ctx context.Context, old *v1alpha1.RemovedMember) (gone bool, err error) {
	live, err := p.observe(ctx, old.MemberRef)
	switch {
	case err != nil:
		return false, err
	case live == nil:
		return true, nil
	case storesData(kindOf(live)):
		old.Kept = true
		return false, nil
	}
	if err := p.Children.Delete(ctx, live, metav1.DeletePropagationBackground); err != nil {
		return false, explain(p.env, old.MemberRef, err)
	}
	p.Event(corev1.EventTypeNormal, "Pruned", "deleted "+old.Kind+" "+old.ObjectName+", which is no longer a member")
	return true, nil
}
