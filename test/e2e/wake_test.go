//go:build linux

package e2e

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"
	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

const allPorts = "service: {ports: [{port: 8080}, {port: 7000}, {port: 9000}, {port: 9090}]}"

func (s space) dial(from *kit.Client, address string) *net.TCPConn {
	s.T.Helper()
	conn, err := from.Dial(s.Ctx, address)
	s.Must(err)
	s.T.Cleanup(func() { _ = conn.Close() })
	s.Must(conn.SetDeadline(time.Now().Add(2 * kit.Timeout)))
	return conn.(*net.TCPConn)
}

// finish has the last word on port 7000: it sends text, closes its half, and checks the whole reply.
func (s space) finish(conn *net.TCPConn, reader io.Reader, text string) {
	s.T.Helper()
	_, err := io.WriteString(conn, text)
	s.Must(errors.Join(err, conn.CloseWrite()))
	reply, err := io.ReadAll(reader)
	s.Contains(s.Text(string(reply), err), fmt.Sprintf("%sgot %d\n", text, len(text)))
}

func TestEveryKindOfConnectionWakesItAndKeepsItAwake(t *testing.T) {
	s := shared(t)
	from := s.client(nil)
	s.start(from, "web", "image: IMAGE, port: 8080, sleep: {after: 2s}, "+allPorts)
	// Each opens a connection to the sleeper, and returns how to check it once it has been silent for a while.
	for name, open := range map[string]func() (later func()){
		"the server speaks first": func() func() {
			conn := s.dial(from, "web:7000")
			reader := bufio.NewReader(conn)
			s.Contains(s.Text(reader.ReadString('\n')), "hello")
			return func() { s.finish(conn, reader, "after a long silence") }
		},
		"a WebSocket": func() func() {
			options := &websocket.DialOptions{HTTPClient: from.HTTP()}
			socket, _, err := websocket.Dial(s.Ctx, "ws://web:8080/ws", options) //nolint:bodyclose // Dial closes it.
			s.Must(err)
			return func() {
				defer socket.CloseNow() //nolint:errcheck // The test is over.
				s.Must(socket.Write(s.Ctx, websocket.MessageText, []byte("ping")))
				_, echoed, err := socket.Read(s.Ctx)
				s.Contains(s.Text(string(echoed), err), "ping")
			}
		},
		"a gRPC stream": func() func() {
			conn, err := grpc.NewClient(
				"passthrough:///web:9000",
				grpc.WithTransportCredentials(insecure.NewCredentials()),
				grpc.WithContextDialer(from.Dial),
			)
			s.Must(err)
			ctx, cancel := context.WithCancel(s.Ctx)
			stream, err := healthv1.NewHealthClient(conn).Watch(ctx, &healthv1.HealthCheckRequest{})
			s.Must(err)
			_, err = stream.Recv()
			s.Must(err)
			return func() {
				defer conn.Close()
				cancel()
				_, err := stream.Recv()
				s.Refused(err, "Canceled")
			}
		},
	} {
		t.Log(name)
		s.AwaitState("web", v1alpha1.StateAsleep)
		later := open()
		s.AwaitState("web", v1alpha1.StateRunning)
		s.StaysIn("web", v1alpha1.StateRunning, 4*time.Second)
		later()
	}

	t.Log("a client that has finished sending before the wake")
	s.AwaitState("web", v1alpha1.StateAsleep)
	conn := s.dial(from, "web:7000")
	s.finish(conn, conn, "all of it")
	s.Contains(s.Text(s.Run("status", "web")), "connection from "+from.Name)
}

func TestACrowdCausesOneWake(t *testing.T) {
	s := shared(t)
	from := s.client(nil)
	s.start(from, "web", web)
	s.sleep("web")
	ip := s.Text(from.Resolve(s.Ctx, "web"))
	generation := s.Text(s.Field("deployment/web", ".metadata.generation"))
	var crowd errgroup.Group
	answers := make([]string, 500)
	for i := range answers {
		crowd.Go(func() (err error) { answers[i], err = from.Get(s.Ctx, ip+":8080/"); return err })
	}
	s.Must(crowd.Wait())
	if pods := slices.Compact(answers); len(pods) != 1 || !strings.HasPrefix(pods[0], "web-") {
		t.Errorf("the answers came from %q", pods)
	}
	before, err := strconv.Atoi(generation)
	s.Must(errors.Join(err, s.FieldIs("deployment/web", ".metadata.generation", strconv.Itoa(before+1))()))
}

func TestAProbeThatStillFailsKeepsTheClientWaiting(t *testing.T) {
	s := shared(t)
	from := s.client(nil)
	s.start(from, "web",
		`sleep: {after: 1h}, deploymentConfig: {service: {ports: [{port: 8080}]}, deployment: {template: {spec: {containers: [
		{name: main, image: IMAGE, args: [slow, 3s], readinessProbe: {httpGet: {port: 8080}, periodSeconds: 1}}]}}}}`)
	s.sleep("web")
	s.get(from, "web:8080/")
}

func TestLightTrafficIsUseAndMonitoringIsNot(t *testing.T) {
	s := shared(t)
	user := s.client(nil)
	monitor := s.client(map[string]string{"role": "monitor"})
	s.start(user, "web", "image: IMAGE, port: 8080, "+allPorts+`,
		sleep: {after: 5s, ports: [{port: 9090, passive: true}], allowFrom: [{podSelector: {matchLabels: {role: monitor}}, passive: true}]}`)
	pod := s.get(user, "web:8080/")
	for range 7 {
		time.Sleep(time.Second)
		s.Contains(s.get(user, "web:8080/"), pod)
	}
	s.Contains(s.get(user, "web:9090/"), pod)
	s.Contains(s.get(monitor, "web:8080/"), pod)

	ip := s.Text(user.Resolve(s.Ctx, "web"))
	pester := func() (scrapeErr, monitorErr error) {
		if conn, err := user.Dial(s.Ctx, ip+":8080"); err == nil {
			_ = conn.Close()
		}
		_, scrapeErr = user.Get(s.Ctx, ip+":9090/")
		_, monitorErr = monitor.Get(s.Ctx, ip+":8080/")
		return scrapeErr, monitorErr
	}
	s.Eventually(func() error {
		_, _ = pester()
		time.Sleep(300 * time.Millisecond)
		return s.FieldIs("application/web", ".status.state", "Asleep")()
	})
	scrapeErr, monitorErr := pester()
	s.Refused(scrapeErr)
	s.Refused(monitorErr)
	s.staysAsleep("web")
}

func TestASleeperThatCallsASleeper(t *testing.T) {
	s := shared(t)
	from := s.client(nil)
	s.App("back", web)
	s.start(from, "front", web)
	s.awaitReady(from, "back", 8080)
	s.sleep("front")
	s.sleep("back")
	s.Contains(s.get(from, "front:8080/call?url=http://back:8080/"), "200 back-")
	s.Contains(s.AwaitState("back", v1alpha1.StateRunning).Status.LastWake.By, s.Name+"/front-")
}

func TestALeaseCoversBackgroundWork(t *testing.T) {
	s := shared(t)
	from := s.client(nil)
	s.start(from, "web", "image: IMAGE, port: 8080, sleep: {after: 2s}")
	lease := func(method, query string) string {
		return s.get(
			from,
			"web:8080/call?method="+method+"&url="+url.QueryEscape("http://dormouse-gateway."+kit.System+"/v1/keep-awake"+query),
		)
	}
	s.Contains(lease("PUT", "?for=forever"), "400 for must be")
	s.Contains(lease("PUT", "?for=1h&reason=indexing"), "204")
	s.Contains(s.AwaitReason("web", v1alpha1.ConditionAwake, v1alpha1.ReasonKeepAwakeLease), "pod/web-", "indexing")
	s.AwaitState("web", v1alpha1.StateRunning)
	s.StaysIn("web", v1alpha1.StateRunning, 5*time.Second)
	s.Contains(lease("DELETE", ""), "204")
	s.AwaitState("web", v1alpha1.StateAsleep)

	s.Contains(lease("PUT", "?for=3s"), "204")
	s.AwaitReason("web", v1alpha1.ConditionAwake, v1alpha1.ReasonKeepAwakeLease)
	s.AwaitState("web", v1alpha1.StateAsleep)
}

func TestSuspendedIsNotWokenByAConnection(t *testing.T) {
	s := shared(t)
	from := s.client(nil)
	s.start(from, "web", web)
	s.App("web", "suspend: true, "+web)
	s.AwaitState("web", v1alpha1.StateStopped)
	_, err := from.Get(s.Ctx, "web:8080/")
	s.Refused(err)
	s.StaysIn("web", v1alpha1.StateStopped, time.Second)

	s.Contains(s.Text(s.Run("wake", "web", "--reason", "a look")), "is Running: woken by admin (a look)")
	s.get(from, "web:8080/")
	s.Contains(s.Text(s.Run("resume", "web")), "is Stopped")
}

func TestConnectionsAimedAtSleepsAreAllAnswered(t *testing.T) {
	s := shared(t)
	result, err := kit.Race{Apps: 2, Cycles: 8, Connections: 400}.Run(s.Ctx, cluster, s.Name)
	s.Must(err)
	s.Must(errors.Join(result.Lost...))
}

func TestMetricsTellOfWakesAndSavings(t *testing.T) {
	s := shared(t)
	from := s.client(nil)
	s.start(from, "web", web+", replicas: 2, resources: {requests: {cpu: 10m, memory: 16Mi}}")
	s.sleep("web")
	s.Contains(s.Text(s.Run("get")), "1 of 1 asleep, freeing 20m CPU and 32Mi of memory")
	scrape := func() (all string) {
		for ip := range strings.FieldsSeq(s.Kube(
			"get",
			"pods",
			"-n",
			kit.System,
			"--field-selector=status.phase=Running",
			"-o",
			"jsonpath={.items[*].status.podIP}",
		)) {
			exposition, _ := from.Get(s.Ctx, ip+":9090/metrics")
			all += exposition
		}
		return all
	}
	here := `namespace="` + s.Name + `"`
	s.Eventually(func() error {
		all := scrape()
		if kit.Sum(all, "dormouse_freed_cpu_cores", here) != 0.02 ||
			kit.Sum(all, "dormouse_freed_memory_bytes", here) != 32<<20 ||
			kit.Sum(all, "dormouse_asleep_seconds", here) < 1 {
			return errors.New("the savings are not reported")
		}
		return nil
	})
	s.get(from, "web:8080/")
	s.AwaitField("application/web", ".status.readyReplicas", "2")
	all := scrape()
	for metric, label := range map[string]string{
		"dormouse_wakes_total":                    `cause="Connection"`,
		"dormouse_gateway_wake_seconds_sum":       `stage="start"`,
		"dormouse_gateway_held_connections_total": "",
	} {
		if kit.Sum(all, metric, label) == 0 {
			t.Errorf("%s{%s} is zero", metric, label)
		}
	}
}
