//go:build linux

package nodes

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/coder/websocket"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

// gatewayAPI has the CRDs that Traefik 3.7 is written for.
const gatewayAPI = "sigs.k8s.io/gateway-api@v1.5.1"

const gateways = `
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: traefik}
spec: {controllerName: traefik.io/gateway-controller}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: open, namespace: traefik}
spec:
  gatewayClassName: traefik
  listeners: [{name: web, protocol: HTTP, port: 8000, allowedRoutes: {namespaces: {from: All}}}]
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: closed, namespace: traefik}
spec:
  gatewayClassName: traefik
  listeners: [{name: web, protocol: HTTP, port: 8000}]
`

func installGatewayAPI(ctx context.Context) error {
	download := exec.CommandContext(ctx, "go", "mod", "download", "-json", gatewayAPI)
	// Outside the checkout, this leaves go.sum alone.
	download.Dir = os.TempDir()
	said, err := kit.Output(download)
	if err != nil {
		return err
	}
	var module struct{ Dir string }
	if err := json.Unmarshal([]byte(said), &module); err != nil {
		return err
	}
	if _, err := cluster.Kubectl(ctx, "", "apply", "--server-side", "-f", filepath.Join(module.Dir, "config/crd/standard")); err != nil {
		return err
	}
	return kit.Eventually(ctx, kit.Timeout, func() error {
		_, err := cluster.Kubectl(ctx, gateways, "apply", "-f", "-")
		return err
	})
}

// browser reaches Traefik from the host, and resolves names under localhost as a browser does.
var browser = &http.Client{Transport: &http.Transport{
	DisableKeepAlives: true,
	DialContext: func(ctx context.Context, network, address string) (net.Conn, error) {
		host, port, _ := net.SplitHostPort(address)
		if !strings.HasSuffix(host, ".localhost") {
			return nil, fmt.Errorf("%s is not under localhost", host)
		}
		return new(net.Dialer).DialContext(ctx, network, net.JoinHostPort("127.0.0.1", port))
	},
}}

// visit returns the status code and the body of the response to one request.
func (s space) visit(url string, headers http.Header) string {
	s.T.Helper()
	request, err := http.NewRequestWithContext(s.Ctx, http.MethodGet, url, nil)
	s.Must(err)
	request.Header = headers
	response, err := browser.Do(request)
	s.Must(err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	s.Must(err)
	return fmt.Sprint(response.StatusCode, " ", string(body))
}

func (s space) applyEnvironment(name, members string) {
	s.T.Helper()
	s.Apply(`
{apiVersion: v1, kind: ServiceAccount, metadata: {name: previews}}
---
{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding, metadata: {name: previews},
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}, subjects: [{kind: ServiceAccount, name: previews}]}`)
	s.Object("EnvironmentTemplate", name, "serviceAccountName: previews, sleep: {after: 1h}, members: ["+members+"]")
	s.Object("Environment", name, "serviceAccountName: previews, template: "+name)
}

func sharedMember(spec, share string) string {
	return "{name: web, share: {" + share + "}, object: {apiVersion: dormouse.dev/v1alpha1, kind: Application, spec: {" + spec + "}}}"
}

// share makes an Environment whose one member, web, is shared, and returns its address once that answers.
func (s space) share(name, spec, share string) string {
	s.T.Helper()
	s.applyEnvironment(name, sharedMember(spec, share))
	s.AwaitReady("environment/"+name, v1alpha1.ReasonMembersReady)
	url := s.Text(s.Field("environment/"+name, ".status.address"))
	s.Eventually(func() error {
		if answer := s.visit(url, nil); !strings.HasPrefix(answer, "200 "+name+"-web-") {
			return fmt.Errorf("%s answers %s", url, answer)
		}
		return nil
	})
	return url
}

// shareThrough has shared members get an HTTPRoute to a Gateway, for the rest of a test.
func (s space) shareThrough(gateway string) {
	s.T.Helper()
	values := filepath.Join(s.T.TempDir(), "values.yaml")
	set := func(parents string) {
		s.Must(os.WriteFile(values, []byte("environments: {share: {httpRoute: {parentRefs: ["+parents+"]}}}"), 0o644))
		s.Text(s.CLI(context.WithoutCancel(s.Ctx), "install", "-f", values))
	}
	set("{namespace: traefik, name: " + gateway + "}")
	s.T.Cleanup(func() { set("") })
}

func TestThroughAnIngress(t *testing.T) { shared(t).checkTraefik("ingress") }

func TestThroughAnHTTPRoute(t *testing.T) {
	s := alone(t)
	s.shareThrough("open")
	s.checkTraefik("httproute")
}

func (s space) checkTraefik(kind string) {
	// Traefik's default limit on reading a request is a minute. One wake takes longer than that, beside the others.
	const slowStart = 65 * time.Second
	slow := s.share("slow", serverOn(second, "", "slow", "0s"), "")
	s.sleep("slow")
	s.applyEnvironment("slow", sharedMember(serverOn(second, "", "slow", slowStart.String()), ""))
	s.AwaitText("deployment/slow-web", ".spec.template.spec.containers[0].args", slowStart.String())
	answer := make(chan error, 1)
	began := time.Now()
	go func() {
		_, err := kit.Fetch(s.Ctx, browser, http.MethodGet, slow)
		answer <- err
	}()

	url := s.share("pr", serverOn(third, "", "slow", "3s"), "waitingPage: true")
	s.Contains(s.Kube("get", kind), "pr-web")
	s.sleep("pr")
	s.Contains(s.visit(url, http.Header{"User-Agent": {"ELB-HealthChecker/2.0"}}), "200 ")
	s.StaysIn("pr-web", v1alpha1.StateAsleep, time.Second)
	s.Contains(s.visit(url, http.Header{"Accept": {"text/html"}}), "503 ", "Waking up")
	s.Contains(s.visit(url, nil), "200 pr-web-")

	s.sleep("pr")
	socket, _, err := websocket.Dial(s.Ctx, url+"/ws", &websocket.DialOptions{HTTPClient: browser}) //nolint:bodyclose // Dial closes it.
	s.Must(err)
	s.Must(socket.Write(s.Ctx, websocket.MessageText, []byte("echo")))
	_, echoed, err := socket.Read(s.Ctx)
	s.Contains(s.Text(string(echoed), err), "echo")
	s.Must(socket.Close(websocket.StatusNormalClosure, ""))

	s.Must(<-answer)
	if took := time.Since(began); took < slowStart {
		s.T.Errorf("the slow wake took only %s, so it has shown nothing", took)
	}
}

func TestARouteThatItsGatewayRefusesIsNotReady(t *testing.T) {
	s := shared(t)
	route := func(gateway string) string {
		return `{name: web, object: {apiVersion: v1, kind: Service, spec: {ports: [{port: 80}]}}},
		{name: route, object: {apiVersion: gateway.networking.k8s.io/v1, kind: HTTPRoute, spec: {
		  parentRefs: [{namespace: traefik, name: ` + gateway + `}], hostnames: [refused.localhost], rules: [{filters: [
		    {type: RequestRedirect, requestRedirect: {hostname: elsewhere.localhost}}]}]}}}`
	}
	const ready = `range .status.conditions[?(@.type=="Ready")]}{.status} {.message}{end`
	s.applyEnvironment("pr", route("closed"))
	s.AwaitText("environment/pr", ready, "False", "the Gateway traefik/closed refuses it", "NotAllowedByListeners")
	s.applyEnvironment("pr", route("open"))
	s.AwaitReady("environment/pr", v1alpha1.ReasonMembersReady)
}
