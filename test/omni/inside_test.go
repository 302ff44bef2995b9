//go:build linux

package omni

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/test/internal/kit"
)

func TestIntegrations(t *testing.T) {
	s := shared(t)
	inside := func(namespace string) *kit.Space {
		return &kit.Space{Access: furnishedInside.Access, T: t, Ctx: s.Ctx, Name: namespace}
	}
	copied := func(namespace, name, key, want string) {
		t.Helper()
		inside(namespace).AwaitField("secret/"+name, ".data."+key, base64.StdEncoding.EncodeToString([]byte(want)))
	}
	const first, second, vault = "ghp_first0123456789", "ghp_second0123456789", "eyJhbGciOi.vault.0123456789"
	s.template("tokens", `patches: [{inline: {github: "{{ .GitHubToken }}", tailscale: "{{ .TailScaleClientSecret }}"}}]`)
	s.secret("oauth", "client_id: id, client_secret: "+oauthSecret+", other: private")
	s.secret("github", `token: "`+first+`\n"`)
	s.create(furnished,
		`templateCM: tokens, integrations: {github: {secretRef: {name: github}}, onePassword: {secretRef: {name: vault}, target: {namespace: vaults, name: connect}},
		tailscale: {secretRef: {name: oauth}, tailnet: tail1.ts.net, deviceTag: "tag:furnished-ts"}}`)
	s.await(furnished, v1alpha1.ReasonNotFound, "no Secret vault")
	copied("default", "github-token", "token", first)
	copied("tailscale", "operator-oauth", "client_secret", oauthSecret)
	copied("tailscale", "operator-oauth", "other", "")
	s.Contains(omni.templateOf(furnished), `"`+first+`"`, oauthSecret)
	s.Contains(s.Kube("get", "secret", furnished+"-kubeconfig", "-o", "go-template={{ base64decode .data.tailnet }}"),
		"server: https://furnished-ts.tail1.ts.net",
		"current-context: furnished-ts", "token: unused")

	// Nothing touches the Devenv here, so only its own polling can notice.
	s.secret("vault", "token: "+vault)
	s.secret("github", "token: "+second)
	copied("vaults", "connect", "token", vault)
	copied("default", "github-token", "token", second)
	s.ready(furnished)
	s.Contains(omni.templateOf(furnished), second)

	s.Kube("delete", "secret", "github")
	s.Must(s.change(furnished, "joinTimeout: 1h"))
	s.await(furnished, v1alpha1.ReasonNotFound, "no Secret github")
	copied("default", "github-token", "token", second)
	s.Contains(omni.templateOf(furnished), second)

	s.secret("github", "token: "+second)
	s.template("misplaced", "patches: {{ .GitHubToken }}")
	s.Must(s.change(furnished, "templateCM: misplaced"))
	s.await(furnished, v1alpha1.ReasonOmniRefused, "cannot unmarshal !!str `***")
	said := s.Kube("get", "devenvs,events", "-o", "yaml")
	logs, err := filepath.Glob(plane.Dir.Path("controller-*.log"))
	equal(s, "whether there are logs", err == nil && len(logs) > 0, true)
	for _, path := range logs {
		text, err := os.ReadFile(path)
		said += s.Text(string(text), err)
	}
	for _, secret := range []string{"ghp_", oauthSecret, vault, omniKey} {
		equal(s, "whether status, events or logs have "+secret, strings.Contains(said, secret), false)
	}

	s.Must(s.change(furnished, "templateCM: tokens, integrations: {github: null}"))
	s.ready(furnished)
	inside("default").Gone("github-token", &corev1.Secret{})
	s.Contains(omni.templateOf(furnished), `github: ""`)

	now := time.Now()
	tailnet.join(
		device{"f-operator", "furnished-ts", []string{"tag:k8s-operator"}, now},
		device{"f-proxy", "web", []string{"tag:furnished-ts"}, now},
		device{"f-laptop", "furnished-ts", nil, now},
		device{"f-other", "furnished-ts-too", []string{"tag:k8s-operator"}, now},
		device{"f-older", "furnished-ts", []string{"tag:k8s-operator"}, now.Add(-time.Hour)},
	)
	s.secret("oauth", "client_id: id, client_secret: revoked")
	s.Kube("delete", "devenv", furnished, "--wait=false")
	s.await(furnished, v1alpha1.ReasonTailscaleError, "401", "devices:core")
	s.secret("oauth", "client_id: id, client_secret: "+oauthSecret)
	s.Gone(furnished, &v1alpha1.Devenv{})
	equal(s, "the devices that are left", tailnet.left("f-"), "f-laptop f-other f-older")
}

func TestATagThatOtherClustersMayHaveRemovesNothing(t *testing.T) {
	s := shared(t)
	s.secret("oauth", "client_id: id, client_secret: "+oauthSecret)
	s.create("tagged", `integrations: {tailscale: {secretRef: {name: oauth}, tailnet: tail1.ts.net, deviceTag: "tag:k8s"}}`)
	s.ready("tagged")
	tailnet.join(
		device{"k-operator", "tagged-ts", []string{"tag:k8s-operator"}, time.Now()},
		device{"k-theirs", "shop", []string{"tag:k8s"}, time.Now()},
	)
	s.remove("tagged")
	equal(s, "the devices that are left", tailnet.left("k-"), "k-theirs")
}

// It runs alone, since other Devenvs share its API server and would take its proxy for their own.
func TestDevicesLeaveTheTailnetEvenIfTheSecretGoesFirst(t *testing.T) {
	s := alone(t)
	copies := func() int {
		// A long namespace is cut short in the copy's name.
		return strings.Count(s.Kube("get", "secrets", "-n", kit.System, "-o", "name"), fmt.Sprintf("tailscale-%.20s", s.Name))
	}
	s.secret("oauth", "client_id: id, client_secret: "+oauthSecret)
	s.create("proxied", `integrations: {tailscale: {secretRef: {name: oauth}, tailnet: tail1.ts.net}}`)
	s.ready("proxied")
	tailnet.join(
		device{"p-operator", "proxied-ts", []string{"tag:k8s-operator"}, time.Now()},
		device{"p-proxy", "shop-web", []string{"tag:k8s"}, time.Now()},
		device{"p-theirs", "shop-api", []string{"tag:k8s"}, time.Now()},
	)
	s.Must(kit.ApplyYAML(s.Ctx, commonInside, "default", `{apiVersion: v1, kind: Secret,
		metadata: {name: ts-web-x7k2p-0, labels: {tailscale.com/managed: "true"}}, stringData: {device_id: p-proxy}}`))
	s.Must(s.change("proxied", "joinTimeout: 1h"))
	s.AwaitText("devenv/proxied", ".status.tailnet.proxies", "p-proxy")
	equal(s, "copies of the Secret", copies(), 1)

	// This is the order in which the deletion of a namespace has them go.
	s.Kube("delete", "secret", "oauth")
	s.remove("proxied")
	equal(s, "the devices that are left", tailnet.left("p-"), "p-theirs")
	equal(s, "copies of the Secret", copies(), 0)

	s.secret("oauth", "client_id: id, client_secret: revoked")
	s.create("revoked", `integrations: {tailscale: {secretRef: {name: oauth}, tailnet: tail1.ts.net}}`)
	s.ready("revoked")
	s.Kube("delete", "secret", "oauth")
	s.remove("revoked")
	equal(s, "copies of a Secret that no longer works", copies(), 0)
}

func TestBootstrap(t *testing.T) {
	s := shared(t)
	inside := &kit.Space{Access: commonInside.Access, T: t, Ctx: s.Ctx, Name: "shop"}
	s.Apply(`{apiVersion: v1, kind: ConfigMap, metadata: {name: more}, data: {
  b: "{apiVersion: shop.example/v1, kind: Shelf, metadata: {namespace: shop, name: top}}",
  a: "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: shelves.shop.example}, spec: {group: shop.example, scope: Namespaced,
    names: {kind: Shelf, plural: shelves}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]}}"}}`)
	const service = `manifest: "{apiVersion: v1, kind: Service, metadata: {namespace: shop, name: web}, spec: {type: NodePort, ports: [{port: PORT, nodePort: 30080}]}}"`
	s.secret("hidden", strings.Replace(service, "PORT", "987654", 1))
	s.create("seeded",
		`bootstrap: [{manifest: "{apiVersion: v1, kind: Namespace, metadata: {name: shop}}"}, {configMapRef: {name: more}}, {secretRef: {name: hidden}}]`)
	s.await("seeded", v1alpha1.ReasonBootstrapFailed, "Service", "refused as Invalid")
	equal(s, "whether status quotes the Secret", strings.Contains(s.Text(s.Field("devenv/seeded", ".status")), "987654"), false)
	inside.Kube("get", "shelf", "top")

	s.secret("hidden", strings.Replace(service, "PORT", "80", 1))
	s.Must(s.change("seeded", "joinTimeout: 1h"))
	s.ready("seeded")
	s.AwaitText("devenv/seeded", ".status.services", "shop/web", "80:30080/TCP")

	inside.Kube("delete", "shelf", "top")
	s.Must(s.change("seeded", "joinTimeout: 2h"))
	s.ready("seeded")
	equal(s, "what is applied again with no change", inside.Kube("get", "shelves", "-o", "name"), "")
}
