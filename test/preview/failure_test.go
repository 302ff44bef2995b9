//go:build linux

package preview

import (
	"fmt"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/test/internal/kit"
)

func TestBadInputLeavesTheEarlierVersionRunning(t *testing.T) {
	s := shared(t)
	made := s.up("bad", app)
	s.visit(made.URLs[0] + "/write?file=/data/note&text=kept")
	const unchanged, restored = "nothing was changed", "the earlier version is running"
	extra := func(object string) string { return "--set-json=extra=[" + object + "]" }
	for flag, says := range map[string][]string{
		"--set=extra=text": {"app/templates/app.yaml", unchanged},
		extra(`{"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "x"}}`): {
			"ClusterRole x (app/templates/app.yaml) belongs to the whole cluster", unchanged,
		},
		extra(`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "x", "namespace": "default"}}`): {"fixed namespace default", unchanged},
		extra(`{"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "x"}}`):                {"no such kind", unchanged},
		extra(`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "x"}, "dta": {}}`):              {"dta", restored},
		"--set=hook={append,/nowhere/file}":      {"the hook Job/migrate", "| ", "/nowhere/file: no such file", restored},
		"--set=image=Not/An/Image,claim=renamed": {`"Not/An/Image" cannot be pulled`, restored},
	} {
		s.upFails(says, "bad", app, "--set=greeting=broken", flag)
		s.greets(made, "one")
		s.Contains(s.visit(made.URLs[0]+"/read?file=/data/note"), "kept")
	}
	s.in(made.Namespace).Gone("renamed", &corev1.PersistentVolumeClaim{})
	s.upFails([]string{"has not started after 15s", "| serving", restored}, "bad", app, "--set=args={slow,1h}", "--timeout=15s")

	s.up("bad", app, "--set-string=greeting=two,hook={exit,0}")
	s.greets(made, "two")
}

func TestNoUpdateCostsTheDataOrTheWayBack(t *testing.T) {
	s := shared(t)
	made := s.up("careful", app)
	inside := s.in(made.Namespace)
	s.visit(made.URLs[0] + "/write?file=/data/note&text=kept")

	t.Log("a claim that has gone from the files is still mounted")
	s.up("careful", app, "--set=size=")
	s.Must(inside.FieldIs("persistentvolumeclaim/data", ".metadata.deletionTimestamp", "")())

	t.Log("a version that fails has grown the claim, and asks for a short life")
	s.upFails([]string{"the earlier version is running"}, "careful", app, "--set=size=20Mi,image=Not/An/Image", "--ttl=1s")
	if end := s.end(made.Namespace); end.Before(made.Expires.Time) {
		t.Errorf("it now ends at %s", end)
	}

	t.Log("its address would not answer")
	s.upFails([]string{"nothing listens yet on its targetPort 9999"}, "careful", app, "--set=port=9999", "--timeout=8s")
	s.upFails([]string{"there is no Service gone"}, "careful", app, `--set-json=extra=[{"apiVersion": "networking.k8s.io/v1", "kind": "Ingress",
	  "metadata": {"name": "other"}, "spec": {"defaultBackend": {"service": {"name": "gone", "port": {"number": 80}}}}}]`)

	t.Log("a branch is called like its namespace")
	s.up(made.Namespace, s.note())
	s.Text(s.preview("down", made.Namespace, "--wait=false"))

	s.up("careful", app, "--set=strategy=Recreate,greeting=two")
	s.greets(made, "two")
	s.Contains(s.visit(made.URLs[0]+"/read?file=/data/note"), "kept")
}

func TestAFirstVersionThatFailsIsMendedByTheNextRun(t *testing.T) {
	s := shared(t)
	s.upFails([]string{"app/templates/app.yaml"}, "first", app, "--set=extra=text")
	s.awaitEnd("preview-first")
	// The second time shows that the install hook runs again.
	for range 2 {
		s.upFails([]string{"the hook Job/migrate", "it stays as it is"}, "first", app, "--set-string=hook={exit,3}")
	}
	s.greets(s.up("first", app, "--set-string=hook={exit,0}"), "one")
}

func TestAProgramWithNoProbeThatExitsAtOnceIsNeverTakenToHaveStarted(t *testing.T) {
	kit.Slow(t, "it waits for several timeouts")
	s := shared(t)
	// Of this many, the kubelet finds some running before they exit.
	for i := range 4 {
		files := s.folder("web.yaml", `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: "IMAGE", args: [exit, "1", 300ms]}]}}}}`)
		s.upFails([]string{"has not started after 6s"}, fmt.Sprint("exits-", i), "--filename="+files, "--timeout=6s")
	}
}

func TestAStatefulSetThatCrashesIsReportedAndPutBack(t *testing.T) {
	kit.Slow(t, "the kubelet takes half a minute to restart a container three times")
	s := shared(t)
	set := func(args string) string {
		return "--filename=" + s.folder("db.yaml", `{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {serviceName: db,
  selector: {matchLabels: {app: db}}, template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: "IMAGE", args: `+args+`}]}}}}`)
	}
	made := s.up("crash", set("[]"))
	says := []string{"StatefulSet/db: container db keeps ending (exit code 1)", "/nowhere/file: no such file", "the earlier version is running"}
	s.upFails(says, "crash", set("[append, /nowhere/file]"))
	s.Must(s.in(made.Namespace).FieldIs("statefulset/db", ".status.readyReplicas", "1")())
}
