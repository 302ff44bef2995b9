package standard

import (
	"cmp"
	"io"
	"net/http"
	"net/http/httptest"
	"net/smtp"
	"sync/atomic"
	"testing"
	"time"
)

func TestMailIsSentToAServerThatOffersOnlyLogin(t *testing.T) {
	server := mailServer{Host: "smtp.example.com", Username: "ada", Password: "key"}
	offer := &smtp.ServerInfo{Name: server.Host, Auth: []string{"LOGIN", "XOAUTH2"}}
	if _, _, err := (&mailAuth{server: server}).Start(offer); err == nil {
		t.Error("it would send the password without TLS")
	}
	offer.TLS = true
	auth := &mailAuth{server: server}
	mechanism, _, err := auth.Start(offer)
	name, _ := auth.Next([]byte("Username:"), true)
	password, _ := auth.Next([]byte("Password:"), true)
	if err != nil || mechanism != "LOGIN" || string(name) != "ada" || string(password) != "key" {
		t.Errorf("it said %s, %s, %s: %v", mechanism, name, password, err)
	}
}

func TestRetryAfterIsRead(t *testing.T) {
	for value, want := range map[string]time.Duration{
		"7":    7 * time.Second,
		"soon": 0,
		time.Now().Add(time.Hour).UTC().Format(http.TimeFormat): time.Hour,
	} {
		if got := retryAfter(http.Header{"Retry-After": {value}}); (got-want).Abs() > time.Minute || (got == 0) != (want == 0) {
			t.Errorf("%q gave %s, want %s", value, got, want)
		}
	}
}

func TestAPostIsNotRepeatedBehindThePolicysBack(t *testing.T) {
	var calls atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		_, _ = io.Copy(io.Discard, request.Body)
		// The second request comes on the first one's connection, which then breaks.
		if calls.Add(1) == 2 {
			panic(http.ErrAbortHandler)
		}
	}))
	defer server.Close()
	post := func() error {
		request := clientRequest{Method: "POST", URL: server.URL, Timeout: 60}
		request.Headers = []header{{"Idempotency-Key", "once"}, {"X-Idempotency-Key", "once"}}
		_, err := clientSettings{}.do(t.Context(), request)
		return err
	}
	if err := post(); err != nil {
		t.Fatal(err)
	}
	if err := post(); err == nil || calls.Load() != 2 {
		t.Errorf("the server got %d requests, and the client %v", calls.Load(), err)
	}
}

func FuzzBody(f *testing.F) {
	f.Add([]byte("a=%E9&b"), urlencodedForm+"; charset=latin1", "")
	f.Add([]byte("--x\r\nContent-Disposition: form-data; name=a\r\n\r\n1\r\n--x--"), multipartForm+"; boundary=x", "identity")
	f.Add([]byte("\x28\xb5\x2f\xfd\x00\x58\x09\x00\x00a"), "text/plain; charset=utf-16", "zstd")
	f.Fuzz(func(t *testing.T, raw []byte, contentType, coding string) {
		body, err := decodeBody(raw, http.Header{"Content-Type": {contentType}, "Content-Encoding": {coding}}, 1<<16)
		if err != nil {
			return
		}
		if arrived := *cmp.Or(body.RawBody, &body.Body); arrived != string(raw) {
			t.Errorf("%q is given as %q", raw, arrived)
		}
		if form, err := decodeForm(body.Body, contentType); err != nil && len(form.Form)+len(form.Files) > 0 {
			t.Errorf("a broken form is given in part: %v", form)
		}
	})
}
