//go:build linux

package preview

import (
	"errors"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

func TestEachPreviewHasItsOwnCopyOfASeed(t *testing.T) {
	s := shared(t)
	s.Must(cluster.LoadPostgres(s.Ctx))
	s.Must(s.FillDatabase(s.Ctx, s.Name, 8))
	const sum = "SELECT count(*), sum(hashtext(name)) FROM products"
	whole := s.Text(s.SQL(s.Ctx, s.Name, sum))
	class := func(seeds string) {
		s.Must(s.applyWhole(`{apiVersion: dormouse.dev/v1alpha1, kind: PreviewClass, metadata: {name: seeded},
  spec: {prefix: seeded-, subjects: [{kind: ServiceAccount, name: ci, namespace: ` + s.Name + `}], seeds: [` + seeds + `]}}`))
	}
	class("")
	ci := s.as("ci")
	s.Eventually(func() error { _, err := ci.preview("list"); return err })
	files := "--filename=" + s.folder("db.yaml", kit.DatabaseYAML)
	seed := "--seed=data=" + s.Name + "/data-db-0"

	ci.upFails([]string{"the class seeded does not offer it"}, "early", files, seed)
	class("{namespace: " + s.Name + ", name: data-db-0}")
	ci.upFails([]string{"the pod db-0 is using it"}, "busy", files, seed)
	s.Must(s.StopDatabase(s.Ctx, s.Name))
	ci.upFails([]string{"name exactly one of the claims [db/data]"}, "typo", files, "--seed=dta="+s.Name+"/data-db-0")

	one := ci.up("one", files, seed)
	s.Text(s.SQL(s.Ctx, one.Namespace, "DELETE FROM products WHERE id > 10"))
	two := ci.up("two", files, seed)
	if got := s.Text(s.SQL(s.Ctx, two.Namespace, sum)); got != whole {
		t.Errorf("the second copy has %s, and the seed %s", got, whole)
	}
	// An update keeps its own writes, and needs neither the flag nor the seed.
	class("")
	ci.up("one", files)
	s.Contains(s.Text(s.SQL(s.Ctx, one.Namespace, sum)), "10|")

	t.Log("a claim that is written by hand gets no copy that its class does not offer")
	ci.in(one.Namespace).Apply(`{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: stolen, labels: {` + v1alpha1.LabelSeeded + `: "true"}},
  spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 2Gi}},
    dataSourceRef: {apiGroup: dormouse.dev, kind: Seed, name: ` + s.Name + `.data-db-0}}}`)
	s.Eventually(func() error {
		if events := s.in(one.Namespace).Kube("get", "events"); !strings.Contains(events, "does not offer it") {
			return errors.New(events)
		}
		return nil
	})
	s.Must(s.in(one.Namespace).FieldIs("persistentvolumeclaim/stolen", ".status.phase", "Pending")())

	volume := s.Text(s.in(two.Namespace).Field("persistentvolumeclaim/data-db-0", ".spec.volumeName"))
	ci.Text(ci.preview("down", "two"))
	s.Gone(volume, &corev1.PersistentVolume{})
	if claims := s.Kube("get", "persistentvolumeclaims", "-o=name"); claims != "persistentvolumeclaim/data-db-0\n" {
		t.Errorf("beside the seed, there are:\n%s", claims)
	}
}
