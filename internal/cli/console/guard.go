package console

import (
	"crypto/rand"
	"crypto/subtle"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
)

// socketProtocol is the WebSocket subprotocol. A page sends its token as a second subprotocol, because browsers let it
// set no other header on a WebSocket.
const socketProtocol = "dormouse.console.v1"

// guard rejects requests from other sites in the same browser, and from other users of the same machine.
//
// The token is deliberately not a cookie. Browsers send cookies to every port of a host, so it would leak to any
// application that dormouse connect forwards to.
type guard struct {
	hosts            []string
	token, launchKey string
	launched         atomic.Bool
}

func newGuard(port int) *guard {
	hosts := []string{fmt.Sprint("127.0.0.1:", port), fmt.Sprint("localhost:", port)}
	if port == 80 {
		hosts = append(hosts, "127.0.0.1", "localhost")
	}
	return &guard{hosts: hosts, token: rand.Text(), launchKey: rand.Text()}
}

func (g *guard) check(request *http.Request) error {
	origin := request.Header.Get("Origin")
	switch {
	// This stops DNS rebinding: a site can resolve its own name to 127.0.0.1, and would then pass the origin check.
	case !slices.Contains(g.hosts, request.Host):
		return httpError{
			http.StatusMisdirectedRequest,
			"the console answers only as " + g.hosts[0] + "; when you forward its port, keep the number",
		}
	case origin != "" && origin != "http://"+request.Host:
		return httpError{http.StatusForbidden, "the console answers only its own pages"}
	case isPublic(request):
		return nil
	}
	secret := tokenOf(request)
	if equalSecrets(secret, g.token) {
		return nil
	}
	// The launch key can be exchanged for the token, but only once.
	if request.URL.Path == sessionPath && equalSecrets(secret, g.launchKey) {
		if alreadyUsed := g.launched.Swap(true); !alreadyUsed {
			return nil
		}
	}
	return httpError{http.StatusUnauthorized, "this page has no valid token; open the address that dormouse console printed"}
}

// tokenOf returns the token that a page has sent.
func tokenOf(request *http.Request) string {
	if token, isBearer := strings.CutPrefix(request.Header.Get("Authorization"), "Bearer "); isBearer {
		return token
	}
	return strings.TrimSpace(strings.TrimPrefix(request.Header.Get("Sec-WebSocket-Protocol"), socketProtocol+","))
}

func equalSecrets(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }
