//go:build linux

package e2e

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

func TestAChainWakesOnOneRequest(t *testing.T) {
	s := shared(t)
	from := s.client(nil)
	s.Must(s.ApplyChain(s.Ctx, s.Name, "chain", 3))
	s.AwaitReady("environment/chain", v1alpha1.ReasonMembersReady)
	url := s.Text(from.ChainURL(s.Ctx, "chain", 3))
	s.sleep("chain")
	s.Contains(s.get(from, url), "200 200 chain-tier3-")
	s.AwaitField("application/chain-tier1", ".status.lastWake.cause", "Connection")
	s.AwaitField("application/chain-tier3", ".status.lastWake.cause", "Need")
	s.AwaitField("environment/chain", ".status.state} {.status.lastWake.by", "Running "+from.Name)
}

func TestAChangeToASleepingMemberIsTriedAtOnce(t *testing.T) {
	s := shared(t)
	apply := func(image, after string) {
		s.Object("EnvironmentTemplate", "shop", `sleep: {after: `+after+`}, members: [{name: web, object: {
		  apiVersion: dormouse.dev/v1alpha1, kind: Application, spec: {image: "`+image+`", port: 8080}}}]`)
	}
	s.Kube("create", "rolebinding", "edit", "--clusterrole=edit", "--serviceaccount="+s.Name+":default")
	apply(kit.WorkloadImage, "1h")
	s.Object("Environment", "mine", "template: shop")
	s.AwaitReady("environment/mine", v1alpha1.ReasonMembersReady)
	s.sleep("env/mine")

	apply(kit.WorkloadImage, "2h")
	s.AwaitField("application/mine-web", ".spec.sleep.after", "2h")
	s.AwaitState("mine-web", v1alpha1.StateAsleep)
	s.staysAsleep("mine-web")

	apply("Not/An/Image", "2h")
	s.AwaitReady("environment/mine", v1alpha1.ReasonMemberFailed, "cannot be pulled")
	s.Contains(s.Text(s.Field("application/mine-web", ".status.lastWake.by")), "a change to environment/mine")

	apply(kit.WorkloadImage, "1s")
	s.AwaitReady("environment/mine", v1alpha1.ReasonMembersReady)
	s.AwaitState("mine-web", v1alpha1.StateAsleep)
}

// github stands in for GitHub: it signs deliveries as that does, and takes commits' statuses at a pod's address.
type github struct {
	space
	pod      *kit.Client
	api      string
	statuses chan string
	// pull is the JSON of pull request 412 as it stands now.
	pull atomic.Value
}

func newGitHub(s space) *github {
	g := &github{space: s, pod: s.client(nil), statuses: make(chan string, 8)}
	listener, err := g.pod.Listen(s.Ctx, ":8080")
	s.Must(err)
	_, name, _ := strings.Cut(g.pod.Name, "/")
	g.api = "http://" + net.JoinHostPort(s.Text(s.Field("pod/"+name, ".status.podIP")), "8080")
	mux := http.NewServeMux()
	mux.HandleFunc("POST /repos/example/shop/statuses/{sha}", func(response http.ResponseWriter, request *http.Request) {
		var status map[string]string
		if request.Header.Get("Authorization") != "Bearer own-token" || json.NewDecoder(request.Body).Decode(&status) != nil {
			response.WriteHeader(http.StatusUnauthorized)
			return
		}
		g.statuses <- strings.Join([]string{request.PathValue("sha"), status["state"], status["target_url"], status["description"]}, " ")
		response.WriteHeader(http.StatusCreated)
	})
	mux.HandleFunc("GET /repos/example/shop/pulls/412", func(response http.ResponseWriter, request *http.Request) {
		if request.Header.Get("Authorization") != "Bearer own-token" {
			response.WriteHeader(http.StatusNotFound)
			return
		}
		fmt.Fprint(response, g.pull.Load())
	})
	server := &http.Server{Handler: mux}
	go func() { _ = server.Serve(listener) }()
	s.T.Cleanup(func() { _ = server.Close() })
	return g
}

func (g *github) deliver(key, action string, number int, head string, want int) {
	g.T.Helper()
	body := fmt.Sprintf(
		`{"action": %q, "number": %d, "repository": {"full_name": "example/shop"}, "pull_request": {"head": {"sha": "0000000older", "repo": {"full_name": %q}}}}`,
		action, number, head)
	signature := hmac.New(sha256.New, []byte(key))
	signature.Write([]byte(body))
	g.Eventually(func() error {
		request, _ := http.NewRequestWithContext(g.Ctx, http.MethodPost, "http://preview-hook:80/github", strings.NewReader(body))
		request.Header.Set("X-Hub-Signature-256", fmt.Sprintf("sha256=%x", signature.Sum(nil)))
		response, err := g.pod.HTTP().Do(request)
		if err != nil {
			return err
		}
		response.Body.Close()
		if response.StatusCode != want {
			return fmt.Errorf("got %s, want %d", response.Status, want)
		}
		return nil
	})
}

func (g *github) nextStatus() (status string) {
	g.T.Helper()
	g.Eventually(func() error {
		select {
		case status = <-g.statuses:
			return nil
		default:
			trace, _ := g.Run("flow", "runs", "preview")
			return fmt.Errorf("no status has come; the runs are:\n%s", trace)
		}
	})
	return status
}

func TestPreviewExample(t *testing.T) {
	kit.Slow(t, "it starts a whole environment with a device")
	s := shared(t)
	s.Must(s.AllowAndroid(s.Ctx, s.Name))
	hub := newGitHub(s)
	s.Kube("create", "secret", "generic", "github", "--from-literal=webhook=own-key", "--from-literal=token=own-token")
	s.Apply(strings.NewReplacer("redroid/redroid:16.0.0-latest",
		kit.StandInImage+"\n          disableBinderCheck: true",
		"registry.example.com/adb-tools:1",
		kit.ToolsImage,
		"https://api.github.com",
		hub.api).
		Replace(s.example("preview/template.yaml") + "---\n" + s.example("preview/flow.yaml")))
	s.AwaitReady("flow/preview", v1alpha1.ReasonFlowRunning)

	// Every delivery is late, and names an older commit than this.
	hub.pull.Store(`{"state": "open", "head": {"sha": "0a1b2c3d4e5f"}}`)
	hub.deliver("wrong", "opened", 1, "example/shop", http.StatusUnauthorized)
	hub.deliver("own-key", "opened", 2, "stranger/shop", http.StatusAccepted)
	hub.deliver("own-key", "opened", 412, "example/shop", http.StatusAccepted)
	s.AwaitReady("environment/pr-412", v1alpha1.ReasonMembersReady)
	want := "0a1b2c3d4e5f success  The test on its phone: Completed"
	s.Contains(hub.nextStatus(), want)
	s.Contains(s.Text(s.Run("task", "logs", "pr-412-0a1b2c3")), "package:/system", "Hello from pr-412-web-")

	all := func() string {
		return s.Kube("get", "environments,redroidtasks,jobs", "-o", "jsonpath={range .items[*]}{.metadata.uid} {end}")
	}
	before := all()
	hub.deliver("own-key", "opened", 412, "example/shop", http.StatusAccepted)
	s.Contains(hub.nextStatus(), want)
	if after := all(); after != before || len(strings.Fields(after)) != 3 {
		t.Errorf("want one Environment, one task and one Job, both times; got %s and then %s", before, after)
	}

	hub.pull.Store(`{"state": "closed", "head": {"sha": "0a1b2c3d4e5f"}}`)
	hub.deliver("own-key", "synchronize", 412, "example/shop", http.StatusAccepted)
	s.Gone("pr-412", &v1alpha1.Environment{})
	s.Gone("pr-412-0a1b2c3", &v1alpha1.RedroidTask{})
	s.Gone("pr-412-phone", &v1alpha1.RedroidInstance{})
	s.Gone("pr-412-db", &corev1.PersistentVolumeClaim{})
}
