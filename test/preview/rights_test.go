//go:build linux

package preview

import (
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
)

func (s space) refuses(part string, args ...string) {
	s.T.Helper()
	_, err := s.Kubectl(s.Ctx, "", args...)
	s.Refused(err, part)
}

// applyClass applies the example, for two accounts of the test's namespace.
func (s space) applyClass(edits ...string) {
	example, err := os.ReadFile("../../examples/ci/class.yaml")
	s.Must(err)
	class := strings.NewReplacer(append(edits,
		"- {kind: ServiceAccount, name: shop, namespace: ci}",
		"- {kind: ServiceAccount, name: ci, namespace: "+s.Name+"}\n    - {kind: User, name: 'system:serviceaccount:"+s.Name+":rival'}",
		"# imagePullSecrets: [{namespace: ci,", "imagePullSecrets: [{namespace: "+s.Name+",",
		"maxPreviews: 20", "maxPreviews: 2",
	)...).Replace(string(example))
	s.Must(s.applyWhole(class))
	s.AwaitReady("previewclass/shop", v1alpha1.ReasonTemplateValid)
}

func TestARestrictedAccountHasRightsInItsOwnPreviewsOnly(t *testing.T) {
	s := shared(t)
	ci := s.as("ci")
	rival := s.as("rival")
	ci.upFails([]string{"ask an administrator", "PreviewClass"}, "pr-1", app)
	s.Kube("create", "secret", "docker-registry", "registry", "--docker-username=u", "--docker-password=p")
	s.applyClass(`pods: "20"`, `pods: "2"`)
	s.Eventually(func() error { _, err := ci.preview("list"); return err })

	account := `--set-json=extra=[{"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "own"}}]`
	made := ci.up("pr-1", app, account)
	s.Contains(made.Namespace+" "+made.Owner, "shop-pr-1 system:serviceaccount:"+s.Name+":ci")
	s.greets(made, "one")
	inside := ci.in(made.Namespace)
	s.Contains(inside.Kube("get", "serviceaccounts", "-o=jsonpath={..imagePullSecrets[*].name}"), "registry registry")
	s.Contains(inside.Kube("get", "secrets,resourcequotas,networkpolicies", "-o=name"), "secret/registry", "resourcequota/", "networkpolicy")

	t.Log("it has no right elsewhere, and cannot undo its class")
	for _, args := range []string{
		"get secrets -n " + s.Name, "get pods -A", "create namespace shop-mine", "delete namespace " + s.Name,
		"label namespace shop-pr-1 pod-security.kubernetes.io/enforce-", "delete resourcequota preview -n shop-pr-1", "delete previewclass shop",
	} {
		ci.refuses("Forbidden", strings.Fields(args)...)
	}
	ci.refuses("comes from the preview's class", "delete", "networkpolicy/preview", "-n", made.Namespace)
	ci.refuses("PodSecurity", "run", "root", "--image=x", "--privileged", "-n", made.Namespace)
	ci.refuses("only an administrator", "patch", "preview/shop-pr-1", "--type=merge", `--patch={"metadata": {"finalizers": null}}`)
	ci.upFails([]string{"at most 14d"}, "pr-1", app, "--ttl=15d")
	_, err := ci.preview("extend", "pr-1", "--by=12d")
	s.Refused(err, "at most 14d")

	t.Log("nor can it have another namespace deleted")
	preview := func(name, spec string) error {
		return ci.applyWhole("{apiVersion: dormouse.dev/v1alpha1, kind: Preview, metadata: {name: " + name + "}, spec: {" + spec + "}}")
	}
	s.Refused(preview(s.Name, "owner: '"+made.Owner+"'"), "needs a PreviewClass")
	s.Refused(preview("shop-x", "className: shop, owner: somebody"), "your own user name")
	s.Kube("create", "namespace", "shop-production")
	ci.upFails([]string{"was not made for this preview"}, "production", s.note(), "--ttl=1s")
	s.Gone("shop-production", &v1alpha1.Preview{})
	s.Must(s.FieldIs("namespace/shop-production", ".status.phase", "Active")())
	s.Must(preview("elsewhere", "className: shop, owner: '"+made.Owner+"'"))
	s.AwaitReady("preview/elsewhere", v1alpha1.ReasonNotAllowed, "must start with shop-")
	ci.Text(ci.preview("down", "-n", "elsewhere"))
	s.Contains(ci.Text(ci.CLI(s.Ctx, "get")), made.URLs[0])

	t.Log("another subject of the class has none in this preview")
	rival.refuses("Forbidden", "get", "secrets", "-n", made.Namespace)
	rival.upFails([]string{"belongs to " + made.Owner}, "pr-1", app)
	for _, verb := range []string{"down", "extend"} {
		_, err := rival.preview(verb, "-n", made.Namespace)
		s.Refused(err, "is not yours")
	}
	rival.up("pr-2", s.note())
	ci.upFails([]string{"allows 2 previews"}, "pr-3", s.note())

	t.Log("a quota fails an update until it is raised")
	ci.upFails([]string{"exceeded quota", "the earlier version is running"}, "pr-1", app, "--set=replicas=3")
	s.applyClass("kind: LimitRange\n      metadata: {name: preview}", "kind: LimitRange\n      metadata: {name: renamed}")
	s.in(made.Namespace).Gone("preview", &corev1.LimitRange{})
	ci.up("pr-1", app, "--set=replicas=3")

	ci.Text(ci.preview("down", "pr-1"))
	s.awaitEnd(made.Namespace)
}

func TestOnlyWhoMayDeleteANamespaceCanGiveItALifetime(t *testing.T) {
	s := shared(t)
	s.Kube("create", "clusterrole", s.Name, "--verb=get,create,patch", "--resource=namespaces")
	s.Kube("create", "clusterrolebinding", s.Name, "--clusterrole="+s.Name, "--serviceaccount="+s.Name+":maker")
	maker := s.as("maker")
	namespace := func(name, labels string) string {
		return "{apiVersion: v1, kind: Namespace, metadata: {name: " + name + ", labels: {" + labels + "}}}"
	}
	s.Eventually(func() error { return maker.applyWhole(namespace("made-plain", "")) })
	s.Refused(maker.applyWhole(namespace("made-short", "dormouse.dev/ttl: 1s")), "ask for the verb delete")
	for _, label := range []string{"dormouse.dev/ttl=1s", "dormouse.dev/preview=x"} {
		s.refuses("only as that is created", "label", "namespace", "made-plain", label)
	}
	s.Must(s.applyWhole(namespace("made-long", "dormouse.dev/ttl: 3d")))
	maker.refuses("ask for the verb delete", "label", "--overwrite", "namespace", "made-long", "dormouse.dev/ttl=1s")

	t.Log("without its label, it stays")
	s.AwaitCondition("preview/made-long", v1alpha1.ConditionPrepared, v1alpha1.ReasonPrepared)
	s.Kube("label", "namespace", "made-long", "dormouse.dev/ttl-")
	s.Gone("made-long", &v1alpha1.Preview{})
	s.Throughout(time.Second, s.FieldIs("namespace/made-long", ".status.phase", "Active"))
}
