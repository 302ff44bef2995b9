package console

import (
	"cmp"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"
)

func TestOnlyTheConsolesOwnPagesReachItsAPI(t *testing.T) {
	c := newLocal(7000, Options{Namespaces: []string{"dev"}})
	handler := http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		setSafeHeaders(response.Header())
		c.handler().ServeHTTP(response, request)
	})
	bearer := "Bearer " + c.guard.token
	// They are in order, since the launch key is used up.
	for _, test := range []struct {
		name, path, host, origin, authorization, protocol string
		want                                              int
	}{
		{name: "the token", authorization: bearer, want: 200},
		{name: "its own origin", origin: "http://127.0.0.1:7000", authorization: bearer, want: 200},
		{name: "localhost", host: "localhost:7000", origin: "http://localhost:7000", authorization: bearer, want: 200},
		{name: "the token of a WebSocket", protocol: socketProtocol + ", " + c.guard.token, want: 200},
		{name: "no token", want: 401},
		{name: "an empty token", authorization: "Bearer ", want: 401},
		{name: "a wrong token", authorization: bearer + "x", want: 401},
		{name: "a WebSocket with no token", path: "/api/live", protocol: socketProtocol, want: 401},
		{name: "a way out of the assets", path: "/assets/../api/session", want: 307},
		{name: "another site", origin: "https://example.com", authorization: bearer, want: 403},
		{name: "another port", origin: "http://127.0.0.1:8080", authorization: bearer, want: 403},
		{name: "a sandboxed frame", origin: "null", authorization: bearer, want: 403},
		{
			name:          "a name that was pointed at loopback",
			host:          "example.com:7000",
			origin:        "http://example.com:7000",
			authorization: bearer,
			want:          421,
		},
		{name: "the page by such a name", path: "/", host: "example.com:7000", want: 421},
		{name: "the page", path: "/", want: 200},
		{name: "a folder", path: "/assets/lib/", want: 404},
		{name: "the launch key elsewhere", path: "/api/live", authorization: "Bearer " + c.guard.launchKey, want: 401},
		{name: "the launch key", authorization: "Bearer " + c.guard.launchKey, want: 200},
		{name: "the launch key again", authorization: "Bearer " + c.guard.launchKey, want: 401},
	} {
		request := httptest.NewRequest(http.MethodGet, cmp.Or(test.path, "/api/session"), nil)
		response := httptest.NewRecorder()
		request.Host = cmp.Or(test.host, "127.0.0.1:7000")
		request.Header = http.Header{
			"Origin":                 {test.origin},
			"Authorization":          {test.authorization},
			"Sec-Websocket-Protocol": {test.protocol},
		}
		handler.ServeHTTP(response, request)
		if response.Code != test.want {
			t.Errorf("%s: got %d, want %d: %s", test.name, response.Code, test.want, response.Body)
		}
		got := strings.Contains(response.Body.String(), c.guard.token)
		want := test.want == 200 && test.path == ""
		if got != want {
			t.Errorf("%s: that the answer has the token is %v", test.name, got)
		}
		if policy := response.Header().Get("Content-Security-Policy"); !strings.HasPrefix(policy, "default-src 'none'") ||
			strings.Contains(policy, "unsafe") {
			t.Errorf("%s: the policy is %q", test.name, policy)
		}
	}
}

func TestABadBodyIsRefusedWithItsCause(t *testing.T) {
	for body, want := range map[string]string{
		`{"spec": {"nodse": []}}`: `unknown field \"nodse\"`,
		`{"spec": {"edges": [{"configuration": [123456789012345678901]}]}}`: "would round 123456789012345678901",
		`{"spec": `: "could not be read",
		`{"spec": {"description": "` + strings.Repeat("x", maxBody) + `"}}`: "more than the 2 MiB",
	} {
		response := httptest.NewRecorder()
		request := httptest.NewRequest(http.MethodPut, "/api/flows/dev/hello", strings.NewReader(body))
		routes().ServeHTTP(response, request.WithContext(withCaller(t.Context(), &caller{})))
		if response.Code/100 != 4 || !strings.Contains(response.Body.String(), want) {
			t.Errorf("%.30s: got %d %s, want %q", body, response.Code, response.Body, want)
		}
	}
}

func TestEveryAssetHasAType(t *testing.T) {
	err := fs.WalkDir(assets, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() && contentTypes[path.Ext(name)] == "" {
			t.Errorf("a browser would refuse %s", name)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
