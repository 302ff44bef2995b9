package previews

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/client/preview"
	"dormouse.dev/dormouse/internal/client/remote"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// This file has what a run does to the Preview itself.

// findOrCreate returns once the preview has a namespace that the user can lock.
func (u *up) findOrCreate(ctx context.Context, name string) error {
	if strings.TrimSpace(name) == "" {
		return errors.New("the preview's name is empty; check the variable that gives it")
	}
	query := preview.Query{Name: name, Class: *u.class}
	found, all, err := lookUp(ctx, u.cluster, &query)
	if err != nil {
		return err
	}
	u.preview = found
	if found == nil {
		u.preview, err = query.New(ctx, u.cluster)
		if err != nil {
			return err
		}
		if at := slices.IndexFunc(all, func(other v1alpha1.Preview) bool { return other.Name == u.preview.Name }); at >= 0 {
			if all[at].DeletionTimestamp == nil {
				return fmt.Errorf("the preview %s belongs to %s; choose another name or, if you may update it, name its class with --class",
					u.preview.Name, cmp.Or(all[at].Spec.Owner, "another tool"))
			}
			found = &all[at]
		}
	}
	if found != nil && found.DeletionTimestamp != nil {
		if err := awaitGone(ctx, u.session, u.cluster, found, u.timeout); err != nil {
			return err
		}
		if found == u.preview {
			*u.class = string(found.Spec.ClassName)
		}
		return u.findOrCreate(ctx, name)
	}
	if u.preview.Annotations[v1alpha1.AnnotationOwner] != "" {
		return fmt.Errorf("another tool made the namespace %s, and Dormouse only gives it a lifetime; choose another name", u.preview.Name)
	}
	if u.ttl != "" {
		if err := preview.CheckLength(ctx, u.cluster, u.preview, v1alpha1.Lifetime(u.ttl).Length()); err != nil {
			return fmt.Errorf("--ttl: %w", err)
		}
	}
	if found == nil {
		return u.create(ctx)
	}
	if meta.IsStatusConditionTrue(found.Status.Conditions, v1alpha1.ConditionPrepared) && found.Spec.Owner == query.User {
		return nil
	}
	// This has the controller try again at once. It also gets a user who may not update the preview the reason why.
	return u.renew(ctx, func(*v1alpha1.PreviewSpec) {})
}

func (u *up) create(ctx context.Context) error {
	u.applyFlags(&u.preview.Spec)
	err := u.cluster.Create(ctx, u.preview)
	if apierrors.IsAlreadyExists(err) {
		return fmt.Errorf("another run of dormouse preview up has just made %s; run this again when that has ended", u.preview.Name)
	}
	if err != nil {
		return command.PolicyMessage(err)
	}
	u.isNew = true
	if err := u.awaitPrepared(ctx); err != nil {
		return errors.Join(err, u.discardIfNew(context.WithoutCancel(ctx)))
	}
	return nil
}

// discardIfNew deletes a preview that this run has made and has put nothing in, so that it takes no place in its class.
func (u *up) discardIfNew(ctx context.Context) error {
	if !u.isNew {
		return nil
	}
	return client.IgnoreNotFound(u.cluster.Delete(ctx, u.preview, client.Preconditions{UID: &u.preview.UID}))
}

// applyFlags keeps an earlier run's settings where this one gives none.
func (u *up) applyFlags(spec *v1alpha1.PreviewSpec) {
	spec.TTL = cmp.Or(v1alpha1.Lifetime(u.ttl), spec.TTL)
	spec.SleepAfter = cmp.Or(v1alpha1.Duration(u.after), spec.SleepAfter)
	u.addSeeds(spec)
}

func (u *up) addSeeds(spec *v1alpha1.PreviewSpec) {
	for _, claim := range slices.Sorted(maps.Keys(u.seeds)) {
		if !slices.Contains(spec.Seeds, u.seeds[claim]) {
			spec.Seeds = append(spec.Seeds, u.seeds[claim])
		}
	}
}

// renew edits the Preview's spec, starts its lifetime again, and waits for the controller to follow.
func (u *up) renew(ctx context.Context, edit func(*v1alpha1.PreviewSpec)) error {
	patch := client.MergeFrom(u.preview.DeepCopy())
	edit(&u.preview.Spec)
	u.preview.Spec.Revision = rand.Text()
	if err := u.cluster.Patch(ctx, u.preview, patch); err != nil {
		return command.PolicyMessage(err)
	}
	return u.awaitPrepared(ctx)
}

func (u *up) awaitPrepared(ctx context.Context) error {
	watching, stop := context.WithCancel(ctx)
	defer stop()
	changed := u.cluster.Changes(watching, &v1alpha1.PreviewList{}, client.MatchingFields{metav1.ObjectNameField: u.preview.Name})
	return remote.AwaitChanges(ctx, u.session.Err, u.timeout, changed, func(ctx context.Context) (string, error) {
		fresh := &v1alpha1.Preview{}
		err := u.cluster.Get(ctx, client.ObjectKeyFromObject(u.preview), fresh)
		if apierrors.IsNotFound(err) || err == nil && (fresh.UID != u.preview.UID || fresh.DeletionTimestamp != nil) {
			return "", fmt.Errorf("the preview %s has been deleted meanwhile; run this again to make it anew", u.preview.Name)
		}
		prepared := meta.FindStatusCondition(fresh.Status.Conditions, v1alpha1.ConditionPrepared)
		switch {
		case err != nil || prepared == nil || prepared.ObservedGeneration < u.preview.Generation:
			return "the preview is " + command.NotSeen, err
		case prepared.Status == metav1.ConditionTrue:
			u.preview = fresh
			return "", nil
		case fresh.Status.State == v1alpha1.StateFailed:
			return "", errors.New(health.Plain(prepared.Message))
		}
		return prepared.Message, nil
	})
}
