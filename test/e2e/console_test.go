//go:build linux

package e2e

import (
	"bufio"
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/coder/websocket"

	"dormouse.dev/dormouse/test/internal/kit"
)

// The console's own tier has a browser, but no pod that could print.
func TestTheConsoleFollowsTheLogOfARealPod(t *testing.T) {
	s := shared(t)
	s.App("web", web)
	s.AwaitField("application/web", ".status.state", "Running")
	console := s.Command(s.Ctx, s.Dormouse, "console", "--open=false")
	out, err := console.StdoutPipe()
	s.Must(errors.Join(err, console.Start()))
	t.Cleanup(func() { _ = console.Wait() })
	origin, token, _ := strings.Cut(strings.TrimSpace(s.Text(bufio.NewReader(out).ReadString('\n'))), "/#token=")

	ctx, cancel := context.WithTimeout(s.Ctx, kit.Timeout)
	defer cancel()
	options := &websocket.DialOptions{HTTPHeader: http.Header{"Authorization": {"Bearer " + token}}}
	log, _, err := websocket.Dial(ctx, origin+"/api/objects/Application/"+s.Name+"/web/logs", options) //nolint:bodyclose // Dial closes it.
	s.Must(err)
	_, line, err := log.Read(ctx)
	s.Contains(s.Text(string(line), err), "serving")
	s.sleep("web")
	for err == nil {
		_, _, err = log.Read(ctx)
	}
	if websocket.CloseStatus(err) != websocket.StatusNormalClosure {
		t.Errorf("want the log to end with the pod, got: %v", err)
	}
}
