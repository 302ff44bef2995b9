package environment

import (
	"cmp"
	"errors"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/transport"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// impersonate returns a client that has only the permissions of env's ServiceAccount. It shares the manager's
// connections.
func impersonate(manager ctrl.Manager, env *v1alpha1.Environment) (client.Client, error) {
	account := transport.ImpersonationConfig{UserName: "system:serviceaccount:" + env.Namespace + ":" + string(env.Spec.ServiceAccountName)}
	return client.New(manager.GetConfig(), client.Options{
		Scheme:     manager.GetScheme(),
		Mapper:     manager.GetRESTMapper(),
		HTTPClient: &http.Client{Transport: transport.NewImpersonatingRoundTripper(account, manager.GetHTTPClient().Transport)},
	})
}

// childrenAs returns the set of the Environment's members, which is read and written through account. The Environment itself
// is read as the controller, so the ServiceAccount needs no permission on Environments.
func (p *pass) childrenAs(account client.Client) *children.Set {
	return children.Client{Client: account, Live: account, Owners: p.Client.Live}.Of(p.env)
}

// explain turns an API error about a member into a problem that names the member.
func explain(env *v1alpha1.Environment, member v1alpha1.MemberRef, err error) error {
	cause := err
	if problem, ok := errors.AsType[*health.Problem](err); ok {
		cause = problem.Cause
		if cause == nil {
			return &health.Problem{
				Reason:  problem.Reason,
				Message: "member " + member.Name + ": " + problem.Message,
				Stalled: problem.Stalled,
			}
		}
	}
	if meta.IsNoMatchError(cause) {
		return health.Stalled(v1alpha1.ReasonMemberInvalid,
			"member %s: this cluster has no kind %s in %s; correct it, or install what brings it",
			member.Name, member.Kind, member.APIVersion)
	}
	refusal, refused := errors.AsType[*apierrors.StatusError](cause)
	if !refused {
		return err
	}
	status := refusal.Status()
	switch {
	case apierrors.IsForbidden(cause):
		return health.Stalled(v1alpha1.ReasonMemberForbidden,
			"member %s: %s; give the service account %s that right, or change the template",
			member.Name, safeMessage(member, status), env.Spec.ServiceAccountName)
	case apierrors.IsInvalid(cause),
		apierrors.IsBadRequest(cause),
		apierrors.IsNotFound(cause),
		apierrors.IsRequestEntityTooLargeError(cause),
		// Server-side apply reports an unknown field or a wrong type as a 500 with no reason.
		status.Code == http.StatusInternalServerError && status.Reason == metav1.StatusReasonUnknown:
		return health.Stalled(v1alpha1.ReasonMemberInvalid, "member %s: %s; correct the template or the parameters",
			member.Name, safeMessage(member, status))
	}
	return err
}

// safeMessage returns the API server's message. For a Secret it names only the invalid fields, because the message may
// quote their values.
func safeMessage(member v1alpha1.MemberRef, status metav1.Status) string {
	if kindIn(member).GroupKind() != secret {
		return status.Message
	}
	if status.Reason == metav1.StatusReasonForbidden {
		return "the Secret " + member.ObjectName + " is forbidden"
	}
	var paths []string
	for _, cause := range cmp.Or(status.Details, &metav1.StatusDetails{}).Causes {
		paths = append(paths, cause.Field)
	}
	return "the Secret is not valid (" +
		cmp.Or(strings.Join(paths, ", "), "check its fields' names, and that each value is a string, in base64 under data") + ")"
}
