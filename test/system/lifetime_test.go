//go:build linux

package system

import (
	"fmt"
	"testing"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
)

func TestADevenvEndsWithItsTTLButNotAtOnceAfterAnEdit(t *testing.T) {
	s := shared(t)
	s.Text(s.Run("devenv", "create", "brief", "--ttl=3s", "--wait=false"))
	s.Text(s.Run("devenv", "create", "kept", "--wait=false"))
	s.Gone("brief", &v1alpha1.Devenv{})
	s.Contains(s.Kube("get", "events", "--field-selector=involvedObject.name=brief"), v1alpha1.ReasonExpired)

	s.Kube("create", "role", "patcher", "--verb=get,patch", "--resource=devenvs")
	s.Kube("create", "rolebinding", "patcher", "--role=patcher", "--user=patcher")
	patch := []string{"patch", "-n", s.Name, "devenv/kept", "--type=merge", `--patch={"spec": {"ttl": "1s"}}`}
	_, err := s.Kubectl(s.Ctx, "", append(patch, "--as=patcher")...)
	s.Refused(err, "needs the verb delete")

	s.Kube(patch...)
	s.Eventually(func() error {
		var env v1alpha1.Devenv
		s.Must(s.Get(s.Ctx, s.Key("kept"), &env))
		if end := env.Status.ExpiresAt; end == nil || time.Until(end.Time) < 50*time.Minute {
			return fmt.Errorf("it ends at %v", end)
		}
		return nil
	})
}
