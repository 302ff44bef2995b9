package signin

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"golang.org/x/oauth2"
	"k8s.io/utils/lru"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/internal/cli/console/rbac"
)

const (
	loginPath    = "/auth/login"
	callbackPath = "/auth/callback"

	// With the prefix __Host-, a browser lets no other host set the cookie, not even a preview under the same domain.
	sessionCookie = "__Host-dormouse-session"
	attemptCookie = "__Host-dormouse-attempt-"

	// attemptLength is how long someone may take at the provider.
	attemptLength = 15 * time.Minute
	maxReturnPath = 2000
)

// Service signs people in and out.
type Service struct {
	// AwaitRights returns once the console can act as the person. A new rule takes a moment to reach the API server.
	AwaitRights func(context.Context, rbac.Person) error
	// Hosts knows the shared hosts.
	Hosts Hosts

	provider *provider
	sessions *sessions
}

// New returns a service that keeps its sessions in namespace, and removes those that expire until ctx is cancelled.
func New(ctx context.Context, settings *Settings, api client.Client, namespace string) (*Service, error) {
	provider, err := newProvider(settings)
	if err != nil {
		return nil, err
	}
	service := &Service{provider: provider, sessions: &sessions{api: api, namespace: namespace, remembered: lru.New(maxRemembered)}}
	go service.sessions.keepSweeping(ctx)
	return service, nil
}

// Pages returns the handler of the paths under /auth/ that a browser visits.
func (s *Service) Pages() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET "+loginPath, s.page(s.login))
	mux.Handle("GET "+callbackPath, s.page(s.callback))
	mux.Handle("GET "+visitPath, s.page(s.visit))
	return mux
}

// SessionOf returns the session of a request to the console, and the token that its pages send besides the cookie. A browser
// sends the cookie along with another site's request too, but only the console's own pages can read the token.
func (s *Service) SessionOf(request *http.Request) (_ *Session, token string, _ error) {
	cookie, err := request.Cookie(sessionCookie)
	if err != nil {
		return nil, "", ErrSignedOut
	}
	session, err := s.sessions.find(request.Context(), sessionName(cookie.Value))
	return session, digest("token", cookie.Value), err
}

// Check returns ErrSignedOut if a session has ended.
func (s *Service) Check(ctx context.Context, session *Session) error {
	_, err := s.sessions.find(ctx, session.id)
	return err
}

// SignOut ends a session at every replica, and with it its passes.
func (s *Service) SignOut(ctx context.Context, session *Session) error {
	slog.Info("signed out", "user", session.Name)
	return s.sessions.end(ctx, session.id)
}

// setCookie removes the cookie if length is negative.
func setCookie(response http.ResponseWriter, name, value string, length time.Duration) {
	http.SetCookie(response, &http.Cookie{
		Name:     name,
		Value:    value,
		Path:     "/",
		MaxAge:   int(length.Seconds()),
		Secure:   true,
		HttpOnly: true,
		SameSite: http.SameSiteLaxMode,
	})
}

// attempt is a sign-in that is under way. The browser keeps it in a cookie named after the state, so that it can end at any
// replica, and only in the browser that began it.
type attempt struct {
	Nonce    string `json:"nonce"`
	Verifier string `json:"verifier"`
	// Return is a path of the console.
	Return string `json:"return"`
}

func (s *Service) login(response http.ResponseWriter, request *http.Request) error {
	found, err := s.provider.discover(request.Context())
	if err != nil {
		return err
	}
	begun := attempt{Nonce: rand.Text(), Verifier: oauth2.GenerateVerifier(), Return: request.FormValue("return")}
	if !strings.HasPrefix(begun.Return, "/") || len(begun.Return) > maxReturnPath {
		begun.Return = "/"
	}
	state := rand.Text()
	text, err := json.Marshal(begun)
	if err != nil {
		return err
	}
	// Each tab may have an attempt of its own. Those that were given up must not pile up until the headers are too large.
	const keptAttempts = 3
	earlier := 0
	for _, cookie := range request.Cookies() {
		if strings.HasPrefix(cookie.Name, attemptCookie) {
			earlier++
			if earlier > keptAttempts {
				setCookie(response, cookie.Name, "", -time.Second)
			}
		}
	}
	setCookie(response, attemptCookie+state, base64.RawURLEncoding.EncodeToString(text), attemptLength)
	address := s.provider.client(found).AuthCodeURL(state, oidc.Nonce(begun.Nonce), oauth2.S256ChallengeOption(begun.Verifier))
	http.Redirect(response, request, address, http.StatusFound)
	return nil
}

func (s *Service) callback(response http.ResponseWriter, request *http.Request) error {
	var begun attempt
	name := attemptCookie + request.FormValue("state")
	cookie, err := request.Cookie(name)
	if err == nil {
		setCookie(response, name, "", -time.Second)
		err = json.NewDecoder(base64.NewDecoder(base64.RawURLEncoding, strings.NewReader(cookie.Value))).Decode(&begun)
	}
	if err != nil {
		return &refusal{http.StatusBadRequest, "This sign-in is no longer valid", "It took too long, or began in another browser. Try again."}
	}
	if code := request.FormValue("error"); code != "" {
		return &refusal{
			http.StatusForbidden, "The identity provider did not sign you in",
			fmt.Sprintf("It said: %.40s %.300s", code, request.FormValue("error_description")),
		}
	}
	ctx := request.Context()
	person, err := s.provider.redeem(ctx, request.FormValue("code"), &begun)
	if err != nil {
		return err
	}
	value, err := s.sessions.begin(ctx, person, s.provider.SessionLength)
	if err == nil {
		err = s.AwaitRights(ctx, person)
	}
	if err != nil {
		return err
	}
	slog.Info("signed in", "user", person.Name, "groups", person.Groups)
	setCookie(response, sessionCookie, value, s.provider.SessionLength)
	// With the console's own address in front, no path can lead to another site.
	http.Redirect(response, request, s.provider.URL+begun.Return, http.StatusFound)
	return nil
}
