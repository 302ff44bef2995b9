package agent

import (
	"bytes"
	"encoding/json"
	"encoding/pem"
	"net/http"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/power/control"
)

// fromDormouse reports whether the caller has authenticated with the client certificate that the controller has put in
// the Fleet's status.
func (a *Agent) fromDormouse(request *http.Request) bool {
	var fleet v1alpha1.Fleet
	if len(request.TLS.PeerCertificates) == 0 {
		return false
	}
	if err := a.Get(request.Context(), client.ObjectKey{Name: a.Fleet}, &fleet, client.UnsafeDisableDeepCopy); err != nil {
		return false
	}
	trusted, _ := pem.Decode([]byte(fleet.Status.ClientCertificate))
	return trusted != nil && bytes.Equal(trusted.Bytes, request.TLS.PeerCertificates[0].Raw)
}

func (a *Agent) onlyDormouse(serve http.HandlerFunc) http.HandlerFunc {
	return func(response http.ResponseWriter, request *http.Request) {
		if !a.fromDormouse(request) {
			http.Error(response, "this is only for Dormouse's controller and gateways", http.StatusUnauthorized)
			return
		}
		serve(response, request)
	}
}

// authenticate returns the user whom a gateway has named, or whose bearer token the caller has sent. It returns nil if
// there is neither, or the token is not valid.
func (a *Agent) authenticate(request *http.Request) *authorizationv1.SubjectAccessReviewSpec {
	if a.fromDormouse(request) {
		var user control.User
		if json.Unmarshal([]byte(request.Header.Get(control.UserHeader)), &user) != nil {
			return nil
		}
		return &authorizationv1.SubjectAccessReviewSpec{User: user.Name, Groups: user.Groups}
	}
	token, ok := strings.CutPrefix(request.Header.Get("Authorization"), "Bearer ")
	if !ok {
		return nil
	}
	review := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
	if err := a.Create(request.Context(), review); err != nil || !review.Status.Authenticated {
		return nil
	}
	user := review.Status.User
	subject := &authorizationv1.SubjectAccessReviewSpec{
		User:   user.Username,
		Groups: user.Groups,
		UID:    user.UID,
		Extra:  map[string]authorizationv1.ExtraValue{},
	}
	for key, values := range user.Extra {
		subject.Extra[key] = authorizationv1.ExtraValue(values)
	}
	return subject
}
