// Package environment creates the members of an Environment from its template, and summarizes their status.
package environment

import (
	"context"
	"fmt"
	"strings"
	"time"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/lifetime"
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const (
	// maxNamePrefix limits a generated name's prefix. It leaves room for the API server's random suffix, and for the
	// member name that is appended to make a Devenv's name.
	maxNamePrefix = 20
)

// Request is a user's request for an Environment, as the CLI or the console receives it.
type Request struct {
	Namespace, Template string
	// Name defaults to the template's name with a random suffix.
	Name string
	// Parameters are the values as the user typed them. The template gives their types.
	Parameters map[string]string
	// TTL is a lifetime such as 12h or 3d. It defaults to the template's.
	TTL string
}

// Create creates the Environment with the caller's own permissions, and records the caller as its owner. If the request
// is invalid, it returns a *health.Problem and creates nothing.
func Create(ctx context.Context, api client.Client, request Request) (*v1alpha1.Environment, error) {
	template := &v1alpha1.EnvironmentTemplate{}
	err := api.Get(ctx, client.ObjectKey{Namespace: request.Namespace, Name: request.Template}, template)
	if apierrors.IsNotFound(err) {
		return nil, health.Stalled(v1alpha1.ReasonTemplateNotFound,
			"namespace %s has no template %s; to see those that it has, run: kubectl get envtemplates -n %[1]s",
			request.Namespace, request.Template)
	}
	if err != nil {
		return nil, err
	}
	env, err := request.Build(template)
	if err != nil {
		return nil, err
	}
	env.Spec.Owner, err = kube.WhoAmI(ctx, api)
	if err != nil {
		return nil, err
	}
	return env, api.Create(ctx, env)
}

// Build validates the request against template, and returns the Environment to create.
func (r Request) Build(template *v1alpha1.EnvironmentTemplate) (*v1alpha1.Environment, error) {
	env := &v1alpha1.Environment{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: r.Name},
		Spec: v1alpha1.EnvironmentSpec{
			Template:           v1alpha1.ObjectName(template.Name),
			ServiceAccountName: template.Spec.ServiceAccountName,
			TTL:                v1alpha1.Lifetime(r.TTL),
			Parameters:         map[string]apiextensionsv1.JSON{},
		},
	}
	if r.Name == "" {
		prefix := strings.TrimLeft(strings.ReplaceAll(template.Name, ".", "-"), "-0123456789")
		env.GenerateName = strings.TrimLeft(prefix[:min(len(prefix), maxNamePrefix)]+"-", "-")
		if env.GenerateName == "" {
			env.GenerateName = "env-"
		}
	}
	if r.TTL != "" {
		length, err := lifetime.Parse(r.TTL)
		if err != nil {
			return nil, err
		}
		if limit := template.Spec.MaxTTL; limit != "" && length > limit.Length() {
			return nil, health.Stalled(lifetime.ReasonInvalid,
				"template %s lets an environment live for at most %s; ask for no more than that",
				template.Name, limit)
		}
	}
	for name, typed := range r.Parameters {
		env.Spec.Parameters[name] = text(typed).encode()
	}
	values, problem := resolve(template, env.Spec.Parameters)
	if problem != nil {
		return nil, problem
	}
	for name := range r.Parameters {
		env.Spec.Parameters[name] = values[name].encode()
	}
	return env, nil
}

// Extend postpones env's expiry by the given time, and returns the new expiry. If the template's maxTTL does not allow
// that much, it fails instead of granting less.
func Extend(ctx context.Context, api client.Client, env *v1alpha1.Environment, by time.Duration) (time.Time, error) {
	end := env.Status.ExpiresAt
	if end == nil {
		return time.Time{}, health.Stalled(lifetime.ReasonInvalid, "environment %s has no end, so there is nothing to extend", env.Name)
	}
	template := &v1alpha1.EnvironmentTemplate{}
	err := api.Get(ctx, client.ObjectKey{Namespace: env.Namespace, Name: string(env.Spec.Template)}, template)
	if client.IgnoreNotFound(err) != nil {
		return time.Time{}, err
	}
	// Status may not yet reflect an extension that was made a moment ago.
	if env.Status.ObservedGeneration != env.Generation && end.Before(env.Spec.ExtendedUntil) {
		end = env.Spec.ExtendedUntil
	}
	until := end.Add(by)
	if limit := template.Spec.MaxTTL; limit != "" {
		if latest := env.CreationTimestamp.Add(limit.Length()); until.After(latest) {
			return time.Time{}, health.Stalled(lifetime.ReasonInvalid,
				"template %s lets an environment live for at most %s, which for %s is until %s; ask for less, or create another",
				template.Name, limit, env.Name, lifetime.Stamp(latest))
		}
	}
	before := env.DeepCopy()
	env.Spec.ExtendedUntil = &metav1.Time{Time: until}
	if err := api.Patch(ctx, env, client.MergeFrom(before)); err != nil {
		return time.Time{}, fmt.Errorf("extending environment %s: %w", env.Name, err)
	}
	return until, nil
}
