// Package environment makes the members of an Environment from its template, and reports on them as one.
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
	"dormouse.dev/dormouse/internal/reconcile/health"
	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const (
	// maxStem leaves room in an Environment's name for the server's random ending, and in a Devenv's for its member's.
	maxStem = 20

	reasonInvalidLifetime = "InvalidLifetime"
)

// Request is a person's wish for an Environment, as a command line or a form has it.
type Request struct {
	Namespace, Template string
	// Name defaults to the template's, with a random ending.
	Name string
	// Parameters are as they were typed. The template says what type each has.
	Parameters map[string]string
	// TTL is such as 12h or 3d, and defaults to the template's.
	TTL string
}

// Create makes the Environment with the caller's own rights, and with the caller as its owner.
// A mistake in the request is a *health.Problem, and creates nothing.
func Create(ctx context.Context, api client.Client, request Request) (*v1alpha1.Environment, error) {
	template := &v1alpha1.EnvironmentTemplate{}
	if err := api.Get(ctx, client.ObjectKey{Namespace: request.Namespace, Name: request.Template}, template); apierrors.IsNotFound(err) {
		return nil, health.Stalled(v1alpha1.ReasonTemplateNotFound,
			"namespace %s has no template %s; to see those that it has, run: kubectl get envtemplates -n %[1]s",
			request.Namespace, request.Template)
	} else if err != nil {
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

// Build returns the Environment that the request asks of template.
func (r Request) Build(template *v1alpha1.EnvironmentTemplate) (*v1alpha1.Environment, error) {
	env := &v1alpha1.Environment{
		ObjectMeta: metav1.ObjectMeta{Namespace: r.Namespace, Name: r.Name},
		Spec: v1alpha1.EnvironmentSpec{
			Template: v1alpha1.ObjectName(template.Name), ServiceAccountName: template.Spec.ServiceAccountName,
			TTL: v1alpha1.Lifetime(r.TTL), Parameters: map[string]apiextensionsv1.JSON{},
		},
	}
	if r.Name == "" {
		stem := strings.TrimLeft(strings.ReplaceAll(template.Name, ".", "-"), "-0123456789")
		env.GenerateName = strings.TrimLeft(stem[:min(len(stem), maxStem)]+"-", "-")
		if env.GenerateName == "" {
			env.GenerateName = "env-"
		}
	}
	if r.TTL != "" {
		length, err := ParseLifetime(r.TTL)
		if err != nil {
			return nil, err
		}
		if limit := template.Spec.MaxTTL; limit != "" && length > limit.Length() {
			return nil, health.Stalled(reasonInvalidLifetime,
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

// ParseLifetime reads a length of time such as 3d.
func ParseLifetime(written string) (time.Duration, error) {
	length := v1alpha1.Lifetime(written).Length()
	if length == 0 {
		return 0, health.Stalled(reasonInvalidLifetime,
			"%.32q is not a lifetime; give one in the units d, h, m and s, such as 90m, 12h or 3d",
			written)
	}
	return length, nil
}

// Extend moves env's end by so much, and returns the new end. It fails rather than grant less.
func Extend(ctx context.Context, api client.Client, env *v1alpha1.Environment, by time.Duration) (time.Time, error) {
	end := env.Status.ExpiresAt
	if end == nil {
		return time.Time{}, health.Stalled(reasonInvalidLifetime, "environment %s has no end, so there is nothing to extend", env.Name)
	}
	template := &v1alpha1.EnvironmentTemplate{}
	err := api.Get(ctx, client.ObjectKey{Namespace: env.Namespace, Name: string(env.Spec.Template)}, template)
	if client.IgnoreNotFound(err) != nil {
		return time.Time{}, err
	}
	// Status may not have caught up with an extension of a moment ago.
	if env.Status.ObservedGeneration != env.Generation && end.Before(env.Spec.ExtendedUntil) {
		end = env.Spec.ExtendedUntil
	}
	until := end.Add(by)
	if limit := template.Spec.MaxTTL; limit != "" {
		if latest := env.CreationTimestamp.Add(limit.Length()); until.After(latest) {
			return time.Time{}, health.Stalled(reasonInvalidLifetime,
				"template %s lets an environment live for at most %s, which for %s is until %s; ask for less, or create another",
				template.Name, limit, env.Name, stamp(latest))
		}
	}
	before := env.DeepCopy()
	env.Spec.ExtendedUntil = &metav1.Time{Time: until}
	if err := api.Patch(ctx, env, client.MergeFrom(before)); err != nil {
		return time.Time{}, fmt.Errorf("extending environment %s: %w", env.Name, err)
	}
	return until, nil
}

func stamp(instant time.Time) string { return instant.UTC().Format(time.RFC3339) }
