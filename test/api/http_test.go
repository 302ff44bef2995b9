//go:build linux

package api

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
	"dormouse.dev/dormouse/test/internal/sandbox"
)

const website = "image: web, service: {ports: [{name: http, port: 80}]}, "

// runWeb makes an Application's next pod ready, with a web server on port 80. Each response is the request's path and as
// many dots as its query says.
func runWeb(s *kit.Space, name string) {
	s.T.Helper()
	address := sandbox.NextAddress()
	server := &http.Server{Handler: http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		var dots int
		_, _ = fmt.Sscan(request.URL.RawQuery, &dots)
		if request.URL.Path == "/stream" {
			_ = http.NewResponseController(response).Flush()
			<-request.Context().Done()
		}
		response.Header().Set("Content-Length", fmt.Sprint(len(request.URL.Path)+dots))
		fmt.Fprint(response, request.URL.Path, strings.Repeat(".", dots))
	})}
	go server.Serve(listen(s, address, 80)) //nolint:errcheck // It ends with its listener.
	s.Must(plane.MarkRunning(s.Ctx, nextPod(s, name), address))
}

// keptAlive is one HTTP connection, which never reconnects.
type keptAlive struct {
	net.Conn
	responses *bufio.Reader
}

func (c caller) keepAlive(to netip.AddrPort) keptAlive {
	c.T.Helper()
	conn, err := (&net.Dialer{LocalAddr: &net.TCPAddr{IP: c.address.AsSlice()}}).DialContext(c.Ctx, "tcp", to.String())
	c.Must(err)
	c.T.Cleanup(func() { _ = conn.Close() })
	return keptAlive{conn, bufio.NewReader(conn)}
}

// ask sends a request such as "GET /", and returns the response's status code and body.
func (k keptAlive) ask(request string, headers ...string) (string, error) {
	_ = k.SetDeadline(time.Now().Add(kit.Timeout))
	if _, err := io.WriteString(k, strings.Join(append([]string{request + " HTTP/1.1", "Host: web"}, headers...), "\r\n")+"\r\n\r\n"); err != nil {
		return "", err
	}
	response, err := http.ReadResponse(k.responses, nil)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return fmt.Sprintf("%d %s%s", response.StatusCode, response.Header.Get("Dormouse-State"), body), err
}

func TestHealthChecksNeitherWakeNorKeepAwake(t *testing.T) {
	s := shared(t)
	s.App("web", website+"sleep: {after: 3s, passiveRequests: {paths: [/status]}}")
	runWeb(s, "web")
	balancer := newCaller(s)
	to := entrance(s, "web", 0)
	const checker = "User-Agent: ELB-HealthChecker/2.0"
	open := balancer.keepAlive(to)
	s.Contains(s.Text(open.ask("GET /", "X-Forwarded-For: 203.0.113.7, 10.0.0.1")), "200 /")
	s.Contains(s.Text(open.ask("GET /", checker, "X-Forwarded-For: 192.0.2.1")), "200 /")

	// The checks go on, over the visitor's own connection, until the gateway answers one.
	s.Eventually(func() error {
		if answer := s.Text(open.ask("GET /", checker)); answer != "200 asleep" {
			return fmt.Errorf("the answer is %q", answer)
		}
		return nil
	})
	s.AwaitState("web", v1alpha1.StateAsleep)
	for _, path := range []string{"/status", "/metrics"} {
		s.Contains(s.Text(balancer.keepAlive(to).ask("GET "+path)), "200 asleep")
	}
	s.StaysIn("web", v1alpha1.StateAsleep, time.Second)

	// A request that changes something is never answered in the target's place.
	answer := make(chan string, 1)
	writer := balancer.keepAlive(to)
	go func() { text, _ := writer.ask("POST /status", checker, "X-Forwarded-For: 203.0.113.7"); answer <- text }()
	s.AwaitText("application/web", ".status.lastWake.by", "203.0.113.7 through "+s.Name+"/caller-")
	s.Contains(s.Text(balancer.keepAlive(to).ask("GET /", checker)), "200 asleep")
	runWeb(s, "web")
	s.Contains(<-answer, "200 /status")

	s.Text(s.Run("suspend", "web"))
	s.Contains(s.Text(balancer.keepAlive(to).ask("GET /", checker)), "503 ")
}

func TestAnIdleConnectionOutlastsASleepAndAResponseUnderWayPreventsOne(t *testing.T) {
	s := shared(t)
	s.App("web", website+"sleep: {after: 2s}")
	runWeb(s, "web")
	proxy := newCaller(s)
	to := entrance(s, "web", 0)
	streaming := proxy.send(to, "GET /stream HTTP/1.1\r\nHost: web\r\nX-Forwarded-For: 203.0.113.7\r\n\r")
	s.Contains(s.Text(streaming.answer()), "200 OK")
	idle := proxy.keepAlive(to)
	// A large body is spliced, and the response after it must still be found.
	const large = 5 << 20
	if answer := s.Text(idle.ask(fmt.Sprint("GET /?", large))); len(answer) != len("200 /")+large {
		t.Fatalf("the answer has %d bytes", len(answer))
	}
	s.AwaitText("application/web", `.status.conditions[?(@.type=="Awake")].message`, "1 open connection", "203.0.113.7 through")
	s.StaysIn("web", v1alpha1.StateRunning, 3*time.Second)

	s.Must(streaming.Close())
	s.AwaitState("web", v1alpha1.StateAsleep)
	answer := make(chan string, 1)
	go func() { text, err := idle.ask("POST /order"); answer <- fmt.Sprint(text, err) }()
	runWeb(s, "web")
	s.Contains(<-answer, "200 /order")
}

// Each client pauses for about the idle time, so that its requests meet every stage of a sleep.
func TestNoRequestOnAKeptConnectionIsLostToASleep(t *testing.T) {
	kit.Slow(t, "it sleeps and wakes many times")
	s := shared(t)
	var clients sync.WaitGroup
	var wakes atomic.Int32
	for i := range 2 {
		name := fmt.Sprint("web", i)
		s.App(name, website+"sleep: {after: 1s}")
		runWeb(s, name)
		open := newCaller(s).keepAlive(entrance(s, name, i))
		clients.Go(func() {
			for pause := 950 * time.Millisecond; pause < 1250*time.Millisecond; pause += 15 * time.Millisecond {
				answered := make(chan string, 1)
				go func() { text, err := open.ask("POST /order"); answered <- fmt.Sprint(text, err) }()
				var answer string
				for answer == "" {
					select {
					case answer = <-answered:
					case <-time.After(200 * time.Millisecond):
						if hasNewPod(s, name) {
							runWeb(s, name)
							wakes.Add(1)
						}
					}
				}
				if answer != "200 /order<nil>" {
					t.Errorf("after a pause of %s, the answer is %q", pause, answer)
					return
				}
				time.Sleep(pause)
			}
		})
	}
	clients.Wait()
	if wakes.Load() == 0 {
		t.Error("nothing ever slept, so this has shown nothing")
	}
}

func hasNewPod(s *kit.Space, name string) bool {
	var list corev1.PodList
	_ = s.List(s.Ctx, &list, client.InNamespace(s.Name), client.MatchingLabels{v1alpha1.LabelApplication: name})
	return slices.ContainsFunc(list.Items, func(pod corev1.Pod) bool { return pod.Status.PodIP == "" && pod.DeletionTimestamp == nil })
}
