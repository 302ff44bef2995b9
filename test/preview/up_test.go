//go:build linux

package preview

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/host/process"
	"dormouse.dev/dormouse/internal/localcluster/controlplane"
	"dormouse.dev/dormouse/test/internal/kit"
)

func TestAChartIsPreviewedSleepsAndIsRemoved(t *testing.T) {
	s := shared(t)
	made := s.up("pr-412", "--chart=../../charts/shop", "--set=retry=60s", "--ttl=40h30m", "--after=2s")
	s.Contains(fmt.Sprint(made.Name, " ", made.Namespace, " ", made.URLs), "pr-412 preview-pr-412 [http://preview-pr-412--shop.localhost:")
	s.Contains(s.visit(made.URLs[0]), kit.ShopAnswer)
	s.Contains(s.helm(made.Namespace, "list"), "shop", "deployed")
	for _, listing := range [][]string{{"preview", "list"}, {"get"}, {"get", "previews"}} {
		s.Contains(s.Text(s.CLI(s.Ctx, listing...)), "preview-pr-412", made.Owner, made.URLs[0], "in 40h")
	}

	s.in(made.Namespace).AwaitGroup(made.Namespace, v1alpha1.StateAsleep)
	s.AwaitField("preview/"+made.Namespace, ".status.state", "Asleep")
	// A browser that has waited gets a page that reloads itself.
	s.Eventually(func() error {
		page, err := kit.Output(s.Command(s.Ctx, s.Path(kit.Chromium), "--headless", "--no-sandbox", "--user-data-dir="+t.TempDir(),
			"--disable-background-networking", "--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE *.localhost",
			"--dump-dom", made.URLs[0]))
		if err == nil && !strings.Contains(page, kit.ShopAnswer) {
			err = fmt.Errorf("the browser shows %s", page)
		}
		return err
	})

	t.Log("an update of a sleeper starts it")
	s.in(made.Namespace).AwaitGroup(made.Namespace, v1alpha1.StateAsleep)
	s.up("pr-412", "--chart=../../charts/shop", "--set=retry=60s,web.revision=2", "--after=1h")
	s.Contains(s.in(made.Namespace).Kube("get", "deployment/web", "-o=jsonpath={.status.readyReplicas} {..env}"), "1 ", `"2"`)

	s.Contains(s.Text(s.preview("down", "pr-412")), "deleted")
	s.awaitEnd(made.Namespace)
	s.Text(s.preview("down", "pr-412"))
}

func TestTwoPreviewsAndProductionKeepTheirOwnTraffic(t *testing.T) {
	s := shared(t)
	s.helm(s.Name, "install", "app", "testdata/app", "--wait", "--set=greeting=production,host=app.localhost")
	one := s.up("feature/Login", app, "--set=greeting=one,host=app.localhost")
	two := s.up("feature-login", app, "--set=greeting=two", "--set-host=host")
	s.Contains(s.visit(one.URLs[0]+"/env?name=GREETING"), "one")
	s.Contains(s.visit(two.URLs[0]+"/env?name=GREETING"), "two")
	s.Contains(two.URLs[0], "//preview-feature-login--www.localhost")
	s.Contains(s.visit(fmt.Sprintf("http://app.localhost:%d/env?name=GREETING", cluster.Shape.IngressPort)), "production")

	const backend = "{service: {name: web, port: {number: 80}}}"
	rule := func(host string) string {
		return "rules: [{host: '" + host + "', http: {paths: [{path: /, pathType: Prefix, backend: " + backend + "}]}}]"
	}
	ingress := func(spec string) string {
		return "{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: other}, spec: {ingressClassName: traefik, " + spec + "}}"
	}
	own := rule(two.Namespace + "--other.localhost")
	for _, spec := range []string{rule("app.localhost"), rule(""), rule(one.Namespace + "--app.localhost"), own + ", defaultBackend: " + backend} {
		s.Refused(kit.ApplyYAML(s.Ctx, s.Access, two.Namespace, ingress(spec)), "each host of a preview must be")
	}
	s.in(two.Namespace).Apply(ingress(own))
}

func TestAnUpdatePrunesWhatHasGoneAndRunsAChangedJobAgain(t *testing.T) {
	s := shared(t)
	const service = `{apiVersion: v1, kind: Service, metadata: {name: web},
  spec: {type: LoadBalancer, selector: {app: web}, ports: [{port: 80, targetPort: 8080, nodePort: 30080}]}}`
	const deployment = `{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, spec: {selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: "IMAGE", envFrom: [{configMapRef: {name: settings}}]}]}}}}`
	build := func(greeting string) string {
		return "--kustomize=" + s.folder(
			"kustomization.yaml", "resources: [all.yaml]\nconfigMapGenerator: [{name: settings, literals: ['GREETING="+greeting+"']}]",
			"all.yaml", service+"\n---\n"+deployment+`
---
{apiVersion: batch/v1, kind: Job, metadata: {name: migrate}, spec: {template: {spec: {restartPolicy: Never,
  containers: [{name: main, image: "IMAGE", args: [exit, "0"], envFrom: [{configMapRef: {name: settings}}]}]}}}}`)
	}
	made := s.up("kustomized", build("one"))
	inside := s.in(made.Namespace)
	job := func() string { return inside.Text(inside.Field("job/migrate", ".metadata.uid} {.status.succeeded")) }
	first := job()
	s.up("kustomized", build("one"))
	if again := job(); again != first {
		t.Errorf("an unchanged Job ran again")
	}

	const text = "{{ .Release.Name }} <no value>"
	s.up("kustomized", build(text))
	s.greets(made, text)
	if again := job(); again == first || !strings.HasSuffix(again, " 1") {
		t.Errorf("the Job was %s, and is %s", first, again)
	}
	if names := inside.Kube("get", "configmaps", "-o=name"); strings.Count(names, "settings-") != 1 {
		t.Errorf("want one generated ConfigMap in:\n%s", names)
	}

	t.Log("a version that has none of those objects fails, and they all stay")
	failing := s.folder("job.yaml", `{apiVersion: batch/v1, kind: Job, metadata: {name: other}, spec: {backoffLimit: 0,
  template: {spec: {restartPolicy: Never, containers: [{name: main, image: "IMAGE", args: [exit, "1"]}]}}}}`)
	s.upFails([]string{"Job/other: it has failed", "the earlier version is running"}, "kustomized", "--filename="+failing)
	s.greets(made, text)

	if last := s.up("kustomized", s.note()); len(last.URLs) > 0 {
		t.Errorf("it still has the addresses %v", last.URLs)
	}
	inside.Gone("web", &corev1.Service{})
}

func TestAChartComesFromARegistryWithItsDependency(t *testing.T) {
	s := shared(t)
	port, err := controlplane.FreePort(0)
	s.Must(err)
	address := fmt.Sprint("127.0.0.1:", port)
	root := s.folder(
		"registry.yaml", "{version: 0.1, storage: {inmemory: {}}, http: {addr: '"+address+"'}}",
		"part/Chart.yaml", "{apiVersion: v2, name: part, version: 1.2.3}",
		"part/templates/part.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: part}, data: {size: '{{ .Values.size }}'}}",
		"whole/Chart.yaml", "{apiVersion: v2, name: whole, version: 1.0.0, dependencies: [{name: part, version: 1.2.3, repository: 'oci://"+address+"'}]}",
		"large.yaml", "part: {size: large}")
	group := process.NewGroup(root, s.Env())
	t.Cleanup(group.Stop)
	group.Start("registry", s.Path(kit.Registry), "serve", root+"/registry.yaml")
	s.Eventually(func() error {
		conn, err := new(net.Dialer).DialContext(s.Ctx, "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	})
	s.helm(s.Name, "package", root+"/part", "--destination", root)
	s.helm(s.Name, "push", "--plain-http", filepath.Join(root, "part-1.2.3.tgz"), "oci://"+address)

	made := s.up("oci", "--chart=oci://"+address+"/part", "--version=1.2.3", "--plain-http", "--set=size=small")
	s.Must(s.in(made.Namespace).FieldIs("configmap/part", ".data.size", "small")())
	s.up("oci", "--chart="+root+"/whole", "--plain-http", "-f", root+"/large.yaml")
	s.Must(s.in(made.Namespace).FieldIs("configmap/part", ".data.size", "large")())
}

// start begins a run whose new pod takes a long time to be ready, and returns once that pod exists.
func (s space) start(name, namespace, greeting string) (*exec.Cmd, *strings.Builder) {
	run := s.Command(s.Ctx, s.Dormouse, "preview", "up", name, app, "--set=args={slow,1h},greeting="+greeting)
	said := &strings.Builder{}
	run.Stderr = said
	s.Must(run.Start())
	s.in(namespace).AwaitText("deployment/web", ".spec.template}{.status.updatedReplicas}/{.status.replicas", greeting, "1/2")
	return run, said
}

func TestASecondRunIsRefusedAndAnInterruptedOneIsUndone(t *testing.T) {
	kit.Slow(t, "it waits for runs that do not start")
	s := shared(t)
	made := s.up("busy", app)
	run, said := s.start("busy", made.Namespace, "interrupted")
	s.upFails([]string{"another run"}, "busy", app)
	s.Must(run.Process.Signal(os.Interrupt))
	s.Refused(run.Wait(), "exit status 1")
	s.Contains(said.String(), "it was interrupted", "the earlier version is running")
	s.Contains(s.helm(made.Namespace, "get", "values", "app", "--all"), "greeting: one")

	run, _ = s.start("busy", made.Namespace, "killed")
	s.Must(run.Process.Kill())
	s.Refused(run.Wait(), "killed")
	s.greets(made, "one")
	s.up("busy", app, "--set=greeting=two")
	s.greets(made, "two")
}
