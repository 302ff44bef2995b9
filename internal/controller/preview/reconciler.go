// Package preview gives each Preview its namespace, with all that its class provides, and deletes that when the Preview ends.
//
// It applies nothing of the application itself. The command dormouse preview up does that, with its caller's rights.
package preview

import (
	"cmp"
	"context"
	"encoding/json"
	"reflect"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/lifetime"
	"dormouse.dev/dormouse/internal/reconcile/driver"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/share"
)

// finalizer keeps a Preview until its namespace has gone. The namespace has no owner reference, because deleting Dormouse's
// CRDs would then delete it.
const finalizer = "dormouse.dev/namespace"

// Family reconciles Previews, their classes, and the claims that start as copies.
type Family struct {
	*driver.Driver
	// Direct is a client that does not use the cache, for the kinds that are not in it.
	Direct  client.Client
	Sharing share.Settings

	// admission is held from counting a class's previews until the new one's status has been stored.
	admission sync.Mutex
}

type basePass = driver.Pass[*v1alpha1.Preview]

// pass is one reconcile of one Preview.
type pass struct {
	*Family
	*basePass
	preview *v1alpha1.Preview
	// class is as classOf returns it.
	class *v1alpha1.PreviewClass
}

func (f *Family) kind() driver.Kind[*v1alpha1.Preview] {
	start := func(base *basePass) *pass { return &pass{Family: f, basePass: base, preview: base.Object} }
	return driver.Kind[*v1alpha1.Preview]{
		Reconcile:     func(ctx context.Context, base *basePass) error { return start(base).reconcile(ctx) },
		Finalize:      func(ctx context.Context, base *basePass) error { return start(base).finalize(ctx) },
		Failed:        describeFailure,
		StatusChanged: lifetime.RecordWarning[*v1alpha1.Preview],
	}
}

func (p *pass) reconcile(ctx context.Context) (err error) {
	p.class, err = p.classOf(ctx, p.preview)
	if err != nil {
		return err
	}
	namespace, err := p.findNamespace(ctx)
	if err != nil {
		return err
	}
	if hasEnded, err := p.endIfOver(ctx, namespace); hasEnded || err != nil {
		return err
	}
	if p.class == nil {
		return health.Stalled(v1alpha1.ReasonClassNotFound,
			"there is no PreviewClass %s; an administrator must create it, and until then the preview is not renewed",
			p.preview.Spec.ClassName)
	}
	if err := p.Client.SetFinalizer(ctx, finalizer, true, p.Stored, p.preview); err != nil {
		return err
	}
	if p.preview.Status.NamespaceUID == "" {
		if err := p.claimNamespace(ctx, namespace); err != nil {
			return err
		}
	}
	if !isAdopted(p.preview) {
		if err := p.prepare(ctx); err != nil {
			return err
		}
	}
	return p.describe(ctx)
}

// classOf returns a class with only the default prefix for a Preview that names none, and nil if the named one does not exist.
func (f *Family) classOf(ctx context.Context, preview *v1alpha1.Preview) (*v1alpha1.PreviewClass, error) {
	name := string(preview.Spec.ClassName)
	if name == "" {
		return &v1alpha1.PreviewClass{Spec: v1alpha1.PreviewClassSpec{Prefix: v1alpha1.DefaultPreviewPrefix}}, nil
	}
	class := &v1alpha1.PreviewClass{}
	if err := f.Client.Get(ctx, client.ObjectKey{Name: name}, class); err != nil {
		return nil, health.Unobserved("PreviewClass "+name, client.IgnoreNotFound(err))
	}
	return class, nil
}

// describe shows the addresses, and the state of the namespace's SleepGroup.
func (p *pass) describe(ctx context.Context) error {
	status := &p.preview.Status
	p.Conditions().Set(v1alpha1.ConditionPrepared, true, v1alpha1.ReasonPrepared, "its namespace is prepared")
	status.URLs = nil
	if p.Sharing.Domain != "" && !isAdopted(p.preview) {
		for _, part := range p.preview.Spec.Hosts {
			status.URLs = append(status.URLs, p.Sharing.URL(p.Sharing.PreviewHost(p.preview.Name, part)))
		}
		settings, err := json.Marshal(p.Sharing)
		if err != nil {
			return err
		}
		if !sameJSON(status.Sharing, settings) {
			status.Sharing = &runtime.RawExtension{Raw: settings}
		}
	} else {
		status.Sharing = nil
	}

	var group v1alpha1.SleepGroup
	err := p.Client.Get(ctx, client.ObjectKey{Namespace: p.preview.Name, Name: p.preview.Name}, &group)
	if client.IgnoreNotFound(err) != nil {
		return health.Unobserved("SleepGroup "+p.preview.Name, err)
	}
	status.State = cmp.Or(group.Status.State, v1alpha1.StateCreated)
	status.Why = group.Status.Why
	if err != nil {
		status.Why = "it does not sleep, since its namespace has no label " + v1alpha1.LabelSleepAfter
	}
	ready := meta.FindStatusCondition(group.Status.Conditions, v1alpha1.ConditionReady)
	if ready != nil && ready.Status != metav1.ConditionTrue {
		isStalled := meta.IsStatusConditionTrue(group.Status.Conditions, v1alpha1.ConditionStalled)
		p.Report.Add(&health.Problem{Reason: ready.Reason, Message: ready.Message, Stalled: isStalled})
		if isStalled {
			status.State = v1alpha1.StateFailed
			status.Why = ready.Message
		}
	}
	p.SetReady(v1alpha1.ReasonPrepared, "its namespace is prepared, and all in it is running or asleep")
	return nil
}

// sameJSON compares by value, because the API server stores the keys in another order.
func sameJSON(stored *runtime.RawExtension, wanted []byte) bool {
	var a, b any
	return stored != nil && json.Unmarshal(stored.Raw, &a) == nil && json.Unmarshal(wanted, &b) == nil && reflect.DeepEqual(a, b)
}

func describeFailure(p *basePass, problem *health.Problem) {
	status := &p.Object.Status
	status.Why = health.Clip(problem.Message)
	switch {
	case p.Object.DeletionTimestamp != nil:
		status.State = v1alpha1.StateDeleting
	case problem.Stalled:
		status.State = v1alpha1.StateFailed
	default:
		status.State = v1alpha1.StatePending
	}
	p.Conditions().Set(v1alpha1.ConditionPrepared, false, problem.Reason, problem.Message)
}

// finalize deletes the namespace, and lets the Preview go once that has gone.
func (p *pass) finalize(ctx context.Context) error {
	// The cache may not have a namespace that has only just been created.
	namespace := &corev1.Namespace{}
	err := p.Client.Live.Get(ctx, client.ObjectKey{Name: p.preview.Name}, namespace)
	if client.IgnoreNotFound(err) != nil {
		return health.Unobserved("namespace "+p.preview.Name, err)
	}
	isOurs := false
	if err == nil {
		isOurs, err = p.owns(ctx, namespace)
		if err != nil {
			return err
		}
	}
	if !isOurs {
		p.SkipStatus()
		return p.Client.SetFinalizer(ctx, finalizer, false, p.Stored, p.preview)
	}
	if namespace.DeletionTimestamp == nil {
		// The version makes sure that the label which allows this is still there.
		unchanged := client.Preconditions{UID: &namespace.UID, ResourceVersion: &namespace.ResourceVersion}
		if err := p.Client.Delete(ctx, namespace, unchanged); client.IgnoreNotFound(err) != nil {
			return err
		}
	}
	why := "its namespace is being deleted"
	for _, condition := range namespace.Status.Conditions {
		if condition.Status == corev1.ConditionTrue && condition.Type != corev1.NamespaceContentRemaining {
			why += "; " + condition.Message
		}
	}
	return health.Waiting(v1alpha1.ReasonDeleting, "%s", why)
}
