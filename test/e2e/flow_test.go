//go:build linux

package e2e

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/packaging/image"
	"dormouse.dev/dormouse/test/internal/kit"
)

func TestFlowPreviewsExample(t *testing.T) {
	s := shared(t)
	from := s.client(nil)
	s.Kube("create", "secret", "generic", "webhook", "--from-literal=key=own-key")
	s.Apply(strings.NewReplacer("nginx:1.29", kit.WorkloadImage, "port: 80,", "port: 8080,").Replace(s.example("flows/previews.yaml")))
	s.AwaitReady("flow/previews", v1alpha1.ReasonFlowRunning)
	hook := func(key, action string, want int) {
		t.Helper()
		body := `{"action":"` + action + `","number":412}`
		signature := hmac.New(sha256.New, []byte(key))
		signature.Write([]byte(body))
		s.Eventually(func() error {
			request, _ := http.NewRequestWithContext(s.Ctx, http.MethodPost, "http://previews-hook:80/github", strings.NewReader(body))
			request.Header.Set("X-Hub-Signature-256", "sha256="+hex.EncodeToString(signature.Sum(nil)))
			response, err := from.HTTP().Do(request)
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
	hook("wrong", "opened", http.StatusUnauthorized)
	hook("own-key", "opened", http.StatusAccepted)
	s.AwaitField("flownode/previews.latest", ".status.metadata.text", "pr-412 is ready")
	s.Contains(s.Text(s.Run("flow", "runs", "previews")), "Succeeded")
	hook("own-key", "closed", http.StatusAccepted)
	s.Gone("pr-412", &v1alpha1.Application{})
}

func TestFlowMorningAndModuleExamples(t *testing.T) {
	s := shared(t)
	const reference = "test.invalid/greeter:1"
	greeter := &image.Builder{Entrypoint: []string{"/greeter"}}
	s.Must(greeter.AddProgram(s.Ctx, "/greeter", s.ExampleModule()))
	s.Must(cluster.Load(s.Ctx, reference, greeter))
	s.Apply(strings.ReplaceAll(s.example("module/flow.yaml"), "registry.example.com/greeter:1", reference))
	s.Apply(s.example("flows/morning.yaml"))
	from := s.client(nil)
	s.start(from, "shop", web)
	s.sleep("shop")
	s.Text(s.Run("flow", "send", "morning", "--signal=clock"))
	s.AwaitField("flownode/morning.result", ".status.metadata.text", "shop answered 200 OK, and is Asleep")

	s.AwaitReady("flow/greet", v1alpha1.ReasonFlowRunning)
	s.Must(from.AwaitAddress(s.Ctx, "greet-web:80"))
	s.Contains(s.get(from, "greet-web:80/hello/Ada"), "Good morning, Ada!")

	// The other module sleeps and wakes with the standard one.
	s.Kube("delete", "flow", "morning")
	s.Eventually(func() error {
		_, err := s.Run("sleep", standardModule)
		return err
	})
	s.AwaitField("flowmodule/greeter", ".status.state", "Asleep")
	s.Contains(s.get(from, "greet-web:80/hello/Bo"), "Good morning, Bo!")
}
