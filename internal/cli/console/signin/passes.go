package signin

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"dormouse.dev/dormouse/internal/cli/console/rbac"
)

// A shared host runs anyone's code, and sees the cookies of its visitors. So it never gets the console's cookie, but a pass:
// a cookie of its own, which is good for that host alone, and only while the session lasts.
//
//  1. The proxy asks CheckPath about a request. With no pass, the browser is sent to visitPath on the console.
//  2. There it has its session, or signs in. It is sent back to arrivalPath on the host, with a pass that holds for a minute.
//  3. The proxy asks about that request too. The answer sets a lasting pass as a cookie, and leads to the page that was wanted.

const (
	// CheckPath is what a proxy asks.
	CheckPath   = "/auth/check"
	visitPath   = "/auth/visit"
	arrivalPath = "/.dormouse/signed-in"

	passCookie = "__Host-dormouse-pass"
	// ticketLength is for the pass that is in an address, and so in histories and logs.
	ticketLength = time.Minute
)

// Hosts knows the host names that Dormouse has given out.
type Hosts interface {
	// Admits returns the address of a host, such as https://web.example.com, if the person may visit it, and otherwise "".
	Admits(person rbac.Person, host string) string
}

func (s *Session) signature(host, expiry string) string {
	signer := hmac.New(sha256.New, s.passKey)
	signer.Write([]byte(host + " " + expiry))
	return hex.EncodeToString(signer.Sum(nil))
}

func (s *Session) pass(host string, until time.Time) string {
	expiry := strconv.FormatInt(until.Unix(), 10)
	return s.id + "." + expiry + "." + s.signature(host, expiry)
}

// holderOf returns the session that a pass is from, or ErrSignedOut.
func (s *Service) holderOf(ctx context.Context, pass, host string) (*Session, error) {
	name, rest, _ := strings.Cut(pass, ".")
	expiry, signature, _ := strings.Cut(rest, ".")
	until, _ := strconv.ParseInt(expiry, 10, 64)
	if digest, _ := hex.DecodeString(name); len(digest) != sha256.Size || len(name) != 2*sha256.Size || time.Now().Unix() > until {
		return nil, ErrSignedOut
	}
	session, err := s.sessions.find(ctx, name)
	if err == nil && !hmac.Equal([]byte(signature), []byte(session.signature(host, expiry))) {
		return nil, ErrSignedOut
	}
	return session, err
}

// admit gives the same answer for a host that does not exist as for one that is forbidden.
func (s *Service) admit(session *Session, host string) (address string, _ error) {
	address = s.Hosts.Admits(session.Person, host)
	if address == "" {
		return "", &refusal{
			http.StatusForbidden, "You may not visit this",
			fmt.Sprintf("You are signed in as %s, who may see no environment or preview at %.253s. Ask its owner for the role view there.",
				session.Name, host),
		}
	}
	return address, nil
}

// pathIn returns the path that a query asks to return to.
func pathIn(query url.Values) string {
	if path := query.Get("path"); strings.HasPrefix(path, "/") && !strings.HasPrefix(path, arrivalPath) {
		return path
	}
	return "/"
}

// ForwardAuth returns the handler of CheckPath. It answers 200 if the proxy is to let the request through.
func (s *Service) ForwardAuth() http.Handler {
	return s.page(func(response http.ResponseWriter, request *http.Request) error {
		host := strings.ToLower((&url.URL{Host: request.Header.Get("X-Forwarded-Host")}).Hostname())
		wanted, err := url.ParseRequestURI(request.Header.Get("X-Forwarded-Uri"))
		if host == "" || err != nil {
			return &refusal{http.StatusBadRequest, "This is for a proxy", "It must send X-Forwarded-Host and X-Forwarded-Uri."}
		}
		isArriving := wanted.Path == arrivalPath
		pass := wanted.Query().Get("pass")
		if cookie, _ := request.Cookie(passCookie); !isArriving {
			pass = cmp.Or(cookie, &http.Cookie{}).Value
		}
		session, err := s.holderOf(request.Context(), pass, host)
		if errors.Is(err, ErrSignedOut) {
			return s.sendToSignIn(response, request, host, wanted)
		}
		if err != nil {
			return err
		}
		address, err := s.admit(session, host)
		if err == nil && isArriving {
			setCookie(response, passCookie, session.pass(host, session.expiresAt), time.Until(session.expiresAt))
			http.Redirect(response, request, address+pathIn(wanted.Query()), http.StatusFound)
		}
		return err
	})
}

// sendToSignIn redirects only what opens a page. A script or a form would lose its request on the way.
func (s *Service) sendToSignIn(response http.ResponseWriter, request *http.Request, host string, wanted *url.URL) error {
	isGet := cmp.Or(request.Header.Get("X-Forwarded-Method"), http.MethodGet) == http.MethodGet
	if !isGet || !strings.Contains(request.Header.Get("Accept"), "text/html") {
		return &refusal{http.StatusUnauthorized, "Sign in first", "Open this host in a browser."}
	}
	query := url.Values{"host": {host}, "path": {wanted.RequestURI()}}
	http.Redirect(response, request, s.provider.URL+visitPath+"?"+query.Encode(), http.StatusFound)
	return nil
}

func (s *Service) visit(response http.ResponseWriter, request *http.Request) error {
	session, _, err := s.SessionOf(request)
	if errors.Is(err, ErrSignedOut) {
		http.Redirect(response, request, loginPath+"?"+url.Values{"return": {request.URL.RequestURI()}}.Encode(), http.StatusFound)
		return nil
	}
	if err != nil {
		return err
	}
	host := request.FormValue("host")
	address, err := s.admit(session, host)
	if err != nil {
		return err
	}
	query := url.Values{"pass": {session.pass(host, time.Now().Add(ticketLength))}, "path": {pathIn(request.URL.Query())}}
	http.Redirect(response, request, address+arrivalPath+"?"+query.Encode(), http.StatusFound)
	return nil
}
