package inspect

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"dormouse.dev/dormouse/api/v1alpha1"
)

func lines(text ...string) string { return strings.Join(text, "\r\n") + "\r\n\r\n" }

func TestWhichRequestsArePassive(t *testing.T) {
	own := &v1alpha1.PassiveRequests{Paths: []string{"/status", "/actuator/*"}, UserAgents: []string{"OurMonitor"}}
	only := &v1alpha1.PassiveRequests{Paths: []string{"/status"}, Defaults: new(false)}
	for _, test := range []struct {
		rules   *v1alpha1.PassiveRequests
		request string
		passive bool
	}{
		{nil, lines("GET / HTTP/1.1", "User-Agent: curl/8"), false},
		{nil, lines("GET / HTTP/1.1", "user-agent: ELB-HealthChecker/2.0"), true},
		{nil, lines("HEAD / HTTP/1.1", "User-Agent: Mozilla/5.0+(compatible; UptimeRobot/2.0)"), true},
		{nil, "GET /healthz?verbose HTTP/1.0\n\n", true},
		{nil, lines("GET /healthz/more HTTP/1.1"), false},
		{nil, lines("GET /metrics HTTP/1.1", "Sec-Fetch-Mode: cors"), false},
		{nil, lines("POST /metrics HTTP/1.1", "User-Agent: Prometheus/3.0"), false},
		{nil, lines("GET /metrics HTTP/1.1", "Content-Length: 1"), false},
		{nil, lines("GET /metrics HTTP/1.1", "Upgrade: websocket"), false},
		{nil, lines("GET /healthz HTTP/1.1", "Cookie: "+strings.Repeat("x", 100_000)), true},
		{nil, lines("GET /healthz HTTP/1.1", "Content-Length: 0", "Transfer-Encoding: chunked"), false},
		{nil, "PRI * HTTP/2.0\r\n", false},
		{nil, "\x16\x03\x01", false},
		{own, lines("GET /actuator/health HTTP/1.1"), true},
		{own, lines("GET / HTTP/1.1", "User-Agent: ourmonitor/1"), true},
		{own, lines("GET /readyz HTTP/1.1"), true},
		{only, lines("GET /status HTTP/1.1"), true},
		{only, lines("GET /readyz HTTP/1.1", "User-Agent: kube-probe/1.34"), false},
	} {
		conversation := New(CompileRules(test.rules))
		conversation.Observe(Client, []byte(test.request))
		if !conversation.Classified() || conversation.Busy() == test.passive || conversation.TakeUse() == test.passive {
			t.Errorf("%.80q: want it classified, with passive = %v", test.request, test.passive)
		}
	}
}

func TestTheVisitorIsOnlyEverAnAddress(t *testing.T) {
	for header, want := range map[string]string{
		"203.0.113.7, 10.0.0.1": "203.0.113.7",
		"fe80::1%<script>":      "fe80::1",
		"<script>":              "invalid IP",
	} {
		conversation := New(CompileRules(nil))
		conversation.Observe(Client, []byte(lines("GET / HTTP/1.1", "X-Forwarded-For: "+header)))
		conversation.Observe(Client, []byte(lines("GET /healthz HTTP/1.1", "X-Forwarded-For: 192.0.2.1")))
		if got := conversation.Visitor().String(); got != want {
			t.Errorf("%q gave %s, want %s", header, got, want)
		}
	}
}

func TestWhatCannotBeFollowedIsNeverIdle(t *testing.T) {
	for _, response := range []string{
		lines("HTTP/1.1 101 Switching Protocols"),
		lines("HTTP/1.0 200 OK") + "until the connection closes",
		lines("HTTP/1.1 200 OK", "Content-Length: 0", "Content-Length: 5"),
		lines("HTTP/1.1 200 OK", "Transfer-Encoding: gzip, chunked") + lines("0"),
		lines("HTTP/1.1 200 OK", "Content-Length: 0") + "unasked",
	} {
		conversation := New(CompileRules(nil))
		conversation.Observe(Client, []byte(lines("GET / HTTP/1.1")))
		conversation.Observe(Server, []byte(response))
		if conversation.Idle() || !conversation.Busy() {
			t.Errorf("after %q the connection is not busy", response)
		}
	}
}

// Go's own HTTP code writes the messages, which then arrive in pieces of any size.
func TestAConnectionIsIdleExactlyBetweenExchanges(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		conversation := New(CompileRules(nil))
		for range 5 {
			request, response, passive := randomExchange(t, random)
			for side, message := range [][]byte{Client: request, Server: response} {
				for len(message) > 0 {
					size := 1 + random.IntN(min(len(message), 1<<random.IntN(12)))
					if int64(size) <= conversation.Skippable(Side(side)) && random.IntN(2) == 0 {
						conversation.Skip(Side(side), size)
					} else {
						conversation.Observe(Side(side), message[:size])
					}
					message = message[size:]
					if ended := Side(side) == Server && len(message) == 0; conversation.Idle() != ended {
						t.Fatalf("seed %d: idle is %v with %d bytes to go of:\n%.300s\n%.300s", seed, !ended, len(message), request, response)
					}
				}
			}
			if conversation.Busy() || conversation.TakeUse() == passive {
				t.Fatalf("seed %d: want use = %v for:\n%.300s", seed, !passive, request)
			}
		}
	}
}

func randomExchange(t *testing.T, random *rand.Rand) (sent, answered []byte, passive bool) {
	// Each body looks like a message itself.
	body := func() (io.ReadCloser, int64, []string) {
		text := strings.Repeat(lines("GET /healthz HTTP/1.1"), 1+random.IntN(100))
		if random.IntN(2) == 0 {
			return io.NopCloser(strings.NewReader(text)), -1, []string{"chunked"}
		}
		return io.NopCloser(strings.NewReader(text)), int64(len(text)), nil
	}
	method := []string{"GET", "HEAD", "POST"}[random.IntN(3)]
	path := []string{"/healthz", "/", "/" + strings.Repeat("x", random.IntN(1000))}[random.IntN(3)]
	request, _ := http.NewRequestWithContext(t.Context(), method, "http://shop"+path, nil)
	agent := []string{"curl/8", "kube-probe/1.34", ""}[random.IntN(3)]
	request.Header.Set("User-Agent", agent)
	if method == "POST" {
		request.Body, request.ContentLength, request.TransferEncoding = body()
	}
	response := &http.Response{ProtoMajor: 1, ProtoMinor: 1, Request: request, StatusCode: []int{200, 204, 304, 500}[random.IntN(4)]}
	if response.StatusCode != http.StatusNoContent && response.StatusCode != http.StatusNotModified && method != "HEAD" {
		response.Body, response.ContentLength, response.TransferEncoding = body()
	}
	var up, down bytes.Buffer
	if random.IntN(4) == 0 {
		fmt.Fprint(&down, lines("HTTP/1.1 103 Early Hints"))
	}
	if err := request.Write(&up); err != nil {
		t.Fatal(err)
	}
	if err := response.Write(&down); err != nil {
		t.Fatal(err)
	}
	return up.Bytes(), down.Bytes(), method != "POST" && (path == "/healthz" || agent == "kube-probe/1.34")
}

// Parking a connection in the middle of a response would truncate it. So wherever Go's client accepts a response and
// wants more of it, the connection must not be idle.
func FuzzConversation(f *testing.F) {
	f.Add(lines("GET / HTTP/1.1"), lines("HTTP/1.1 200 OK", "Content-Length: 2")+"ok", 7)
	f.Add(lines("POST / HTTP/1.1", "Transfer-Encoding: chunked")+"1\r\nx\r\n"+lines("0"), lines("HTTP/1.1 204 No Content"), 30)
	f.Add(lines("GET /healthz HTTP/1.1"), lines("HTTP/1.1 200 OK", "Transfer-Encoding: chunked")+"2\r\nok\r\n"+lines("0"), 50)
	f.Fuzz(func(t *testing.T, request, response string, cut int) {
		whole, pieces := New(CompileRules(nil)), New(CompileRules(nil))
		for side, message := range []string{Client: request, Server: response} {
			at := min(max(cut, 0), len(message))
			whole.Observe(Side(side), []byte(message))
			pieces.Observe(Side(side), []byte(message[:at]))
			pieces.Observe(Side(side), []byte(message[at:]))
		}
		if whole.Idle() != pieces.Idle() || whole.Busy() != pieces.Busy() || whole.TakeUse() != pieces.TakeUse() {
			t.Fatal("the result depends on how the bytes were split")
		}
		method, _, _ := strings.Cut(request, " ")
		parsed, err := http.ReadResponse(bufio.NewReader(strings.NewReader(response)), &http.Request{Method: method})
		if err != nil {
			return
		}
		defer parsed.Body.Close()
		if _, err := io.Copy(io.Discard, parsed.Body); err == io.ErrUnexpectedEOF && whole.Idle() { //nolint:errorlint // It is never wrapped.
			t.Fatal("idle in the middle of a response")
		}
	})
}
