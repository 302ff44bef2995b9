//go:build linux

package preview

import (
	"fmt"
	"testing"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

func (s space) end(namespace string) time.Time {
	s.T.Helper()
	return s.Timestamp("preview/"+namespace, ".status.expiresAt")
}

func TestAPreviewIsRenewedExtendedWarnedOfAndEnded(t *testing.T) {
	kit.Slow(t, "it waits for a lifetime to end")
	s := shared(t)
	first := s.up("renewed", s.note(), "--ttl=1h")
	time.Sleep(time.Second)
	second := s.up("renewed", s.note())
	if gained := second.Expires.Sub(first.Expires.Time); gained <= 0 || gained > 5*time.Minute {
		t.Errorf("a push moved its end by %s", gained)
	}
	s.Text(s.preview("extend", "renewed", "--by=2d"))
	s.AwaitField("preview/"+first.Namespace, ".status.expiresAt", second.Expires.Add(48*time.Hour).UTC().Format(time.RFC3339))

	t.Log("it outlasts a start that is longer than its life")
	brief := s.up("brief", app, "--set=args={slow,8s}", "--ttl=6s")
	s.awaitEnd(brief.Namespace)
	s.Contains(s.in("default").Kube("get", "events", "--field-selector=involvedObject.name="+brief.Namespace), "ExpiresSoon", "Expired")

	s.Kube("delete", "namespace", first.Namespace, "--wait=false")
	s.awaitEnd(first.Namespace)
}

func TestANamespaceOfAGitOpsToolHasTheSameLifetime(t *testing.T) {
	s := shared(t)
	apply := func(ttl, revision string) {
		s.Must(s.applyWhole(`{apiVersion: v1, kind: Namespace, metadata: {name: from-flux, labels: {kustomize.toolkit.fluxcd.io/name: previews,
  dormouse.dev/sleep-after: 15m, dormouse.dev/ttl: ` + ttl + `, dormouse.dev/revision: ` + revision + `}}}`))
		s.AwaitField("preview/from-flux", ".spec.ttl} {.status.revision", ttl+" "+revision)
	}
	apply("3d", "a")
	s.Contains(s.Text(s.preview("list")), "from-flux")
	_, err := s.preview("up", "from-flux", s.note())
	s.Refused(err, "another tool")

	t.Log("an edit alone leaves it an hour")
	apply("2s", "a")
	s.AwaitCondition("preview/from-flux", v1alpha1.ConditionPrepared, v1alpha1.ReasonPrepared)
	s.Eventually(func() error {
		if left := time.Until(s.end("from-flux")); left > time.Hour || left < 50*time.Minute {
			return fmt.Errorf("it has %s left", left)
		}
		return nil
	})
	apply("4s", "b")
	s.awaitEnd("from-flux")
}
