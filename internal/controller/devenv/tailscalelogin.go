package devenv

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// When a namespace is deleted, the Secret with Tailscale's OAuth client goes long before the Devenv, which needs it to
// remove its devices. So a spare copy is kept in Dormouse's own namespace for as long as the Devenv has the integration.

// spareLogin returns the copy, with only its name set. The name depends on the UID, so no later Devenv can use it.
func (r *Reconciler) spareLogin(p *Pass) *corev1.Secret {
	name := children.UniqueName(validation.DNS1123LabelMaxLength, string(p.UID), "tailscale", p.Namespace, p.Name)
	return &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: r.Home, Name: name}}
}

// keepSpareLogin makes the copy follow the Devenv's own Secret.
func (r *Reconciler) keepSpareLogin(ctx context.Context, p *Pass) error {
	if p.Spec.Integrations.Tailscale == nil {
		return r.dropSpareLogin(ctx, p)
	}
	if p.Status.Tailnet == nil {
		p.Status.Tailnet = &v1alpha1.TailnetStatus{}
	}
	login := p.Credentials[Tailscale]
	if login == nil {
		return nil
	}
	spare := r.spareLogin(p)
	err := r.Direct.Get(ctx, client.ObjectKeyFromObject(spare), spare)
	switch {
	case apierrors.IsNotFound(err):
		spare.Data = login
		err = r.Direct.Create(ctx, spare)
	case err == nil && !maps.EqualFunc(spare.Data, login, bytes.Equal):
		before := spare.DeepCopy()
		spare.Data = login
		err = r.Direct.Patch(ctx, spare, client.MergeFrom(before))
	}
	if err != nil {
		return fmt.Errorf("keeping a copy of Tailscale's OAuth client: %w", err)
	}
	return nil
}

func (r *Reconciler) dropSpareLogin(ctx context.Context, p *Pass) error {
	if p.Status.Tailnet == nil && p.Spec.Integrations.Tailscale == nil {
		return nil
	}
	if err := r.Direct.Delete(ctx, r.spareLogin(p)); client.IgnoreNotFound(err) != nil {
		return fmt.Errorf("deleting the copy of Tailscale's OAuth client: %w", err)
	}
	p.Status.Tailnet = nil
	return nil
}

// readLogin returns the OAuth client from the Devenv's own Secret or, if that is gone, from the copy. It returns nil if
// there is neither.
func (r *Reconciler) readLogin(ctx context.Context, p *Pass) (login map[string][]byte, isSpare bool, err error) {
	login, err = r.readCredential(ctx, p, copiesOf(p.Spec.Integrations)[0])
	if problem, ok := errors.AsType[*health.Problem](err); !ok || !problem.Stalled {
		return login, false, err
	}
	spare := r.spareLogin(p)
	err = r.Direct.Get(ctx, client.ObjectKeyFromObject(spare), spare)
	return spare.Data, true, health.Unobserved("the copy of Tailscale's OAuth client", client.IgnoreNotFound(err))
}
