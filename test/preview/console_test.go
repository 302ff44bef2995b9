//go:build linux

package preview

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"dormouse.dev/dormouse/internal/netutil/browser"
	"dormouse.dev/dormouse/test/internal/kit"
)

// window is a page in Chromium.
type window struct {
	space
	ctx context.Context
}

// run waits until a script gives something true.
func (w window) run(script string) {
	w.T.Helper()
	w.Eventually(func() error {
		ctx, cancel := context.WithTimeout(w.ctx, kit.Timeout)
		defer cancel()
		if holds, err := chromedp.Run(ctx, chromedp.Evaluate[bool]("Boolean("+script+")")); !holds {
			text, _ := chromedp.Run(ctx, chromedp.Evaluate[string]("location.href + ' ' + document.body.innerText"))
			return errors.Join(err, fmt.Errorf("want %s, on: %s", script, text))
		}
		return nil
	})
}

func (w window) open(url string) { w.T.Helper(); w.run(fmt.Sprintf("location.href = %q", url)) }

func (w window) shows(text string) {
	w.T.Helper()
	w.run(fmt.Sprintf(`document.body.innerText.replace(/\s+/g, " ").includes(%q)`, text))
}

func (w window) click(name string) {
	w.T.Helper()
	w.run(fmt.Sprintf(`((one) => one && (one.target = "", one.click(), true))([...document.querySelectorAll("a, button")].find((one) => one.textContent === %q))`, name))
}

func (w window) choose(list, option string) {
	w.T.Helper()
	w.run(fmt.Sprintf(`((one) => one && (one.selected = true, one.parentNode.dispatchEvent(new Event("change"))))(
		[...document.querySelectorAll("[aria-label=%s] option")].find((one) => one.textContent.startsWith(%q)))`, list, option))
}

// installConsole runs the chart's console behind Traefik. Its provider is at a pod's address, and the browser is told a way there.
func installConsole(s space) (url string, provider *kit.Provider, _ window) {
	pod, err := cluster.NewClient(s.Ctx, s.Name, nil)
	s.Must(err)
	podIP := s.Text(s.Field("pod/"+strings.TrimPrefix(pod.Name, s.Name+"/"), ".status.podIP"))
	inCluster, err := pod.Listen(s.Ctx, podIP+":8443")
	s.Must(err)
	provider, err = kit.StartProvider(inCluster)
	s.Must(err)
	s.T.Cleanup(func() { _ = provider.Server.Close() })
	onHost, err := net.Listen("tcp", "127.0.0.1:0")
	s.Must(err)
	go provider.Server.Serve(tls.NewListener(onHost, provider.TLS)) //nolint:errcheck // It ends with the provider.

	authority := s.T.TempDir() + "/ca.crt"
	s.Must(os.WriteFile(authority, []byte(provider.CertificateAuthority), 0o600))
	s.Kube("create", "secret", "generic", "console", "-n", kit.System, "--from-literal=clientSecret="+provider.ClientSecret)
	url = fmt.Sprint("http://console.localhost:", cluster.Shape.IngressPort)
	s.Text(s.CLI(s.Ctx, "install", "--set=console.enabled=true,console.oidc.secretName=console", "--set=console.url="+url,
		"--set=console.oidc.issuer="+provider.Issuer(), "--set=console.oidc.clientID="+provider.ClientID,
		"--set-file=console.oidc.certificateAuthority="+authority))
	s.T.Cleanup(func() { _, _ = s.CLI(context.WithoutCancel(s.Ctx), "install", "--set=console.enabled=false") })
	s.Eventually(func() error {
		_, err := kit.Fetch(s.Ctx, browser.Client(), http.MethodGet, url)
		return err
	})

	dir, err := os.MkdirTemp("", "browser")
	s.Must(err)
	ctx, stop, err := kit.StartBrowser(s.Ctx, s.Tools, dir, chromedp.Flag("host-resolver-rules", "MAP "+podIP+" "+onHost.Addr().String()))
	s.Must(err)
	s.T.Cleanup(func() {
		stop()
		_ = os.RemoveAll(dir)
	})
	return url, provider, window{s, ctx}
}

// It changes the installation, so it runs alone.
func TestADeveloperAndAManagerUseTheSharedConsole(t *testing.T) {
	kit.Slow(t, "it installs Dormouse twice more")
	s := space{kit.NewSpace(t, cluster.Access)}
	others := kit.NewSpace(t, cluster.Access, "others")
	console, provider, page := installConsole(s)
	s.Kube("create", "rolebinding", "web", "--clusterrole=edit", "--group=oidc:web")
	s.Kube("create", "clusterrolebinding", "managers", "--clusterrole=dormouse-savings", "--group=oidc:managers")
	s.Must(kit.RestoreLastMonth(s.Ctx, cluster, [2]string{"web", s.Name}, [2]string{"data", others.Name}))
	others.App("secret-project", "image: "+kit.WorkloadImage+", port: 8080, suspend: true")
	s.Kube("create", "rolebinding", "members", "--clusterrole=edit", "--serviceaccount="+s.Name+":default")
	s.Object("EnvironmentTemplate", "shop", `members: [{name: web, share: {}, object: {apiVersion: dormouse.dev/v1alpha1, kind: Application,
		spec: {image: `+kit.WorkloadImage+`, port: 8080, env: [{name: GREETING, value: welcome}], sleep: {after: 1h}}}}]`)
	s.Object("Environment", "pr", "template: shop")
	s.AwaitField("environment/pr", ".status.state", "Running")
	s.Kube("annotate", "ingress", "--all", "traefik.ingress.kubernetes.io/router.middlewares=dormouse-sign-in@file")
	address := s.Text(s.Field("environment/pr", ".status.address"))
	s.Eventually(func() error {
		if _, err := kit.Fetch(s.Ctx, browser.Client(), http.MethodGet, address); err == nil || !strings.Contains(err.Error(), "Sign in first") {
			return errors.Join(errors.New("the host asks for no sign-in"), err)
		}
		return nil
	})
	s.Text(s.Run("sleep", "environment/pr"))

	provider.QueueUser(kit.Person("max", "managers"))
	page.open(address)
	page.shows("You may not visit this")
	s.Throughout(time.Second, s.FieldIs("environment/pr", ".status.state", "Asleep"))
	page.click("Go to the console")
	page.click("Savings")
	page.choose("Period", "Last month")
	page.choose("Group", "By team")
	page.shows("data $15.17")
	page.shows("web $7.59")
	page.click("Sign out")

	provider.QueueUser(kit.Person("ada", "web"))
	page.click("Sign in")
	page.shows("pr-web")
	page.run(`!document.body.innerText.includes("secret-project")`)
	page.click("pr")
	page.click("Wake")
	page.shows("woken by oidc:ada@example.com")
	s.AwaitField("environment/pr", ".status.state", "Running")
	page.click("Open")
	page.run(fmt.Sprintf("location.origin === %q", address))
	page.open(address + "/env?name=GREETING")
	page.shows("welcome")

	// An init container that crashes is what there is to read.
	s.App("broken", `deploymentConfig: {deployment: {template: {spec: {containers: [{name: main, image: `+kit.WorkloadImage+`}],
		initContainers: [{name: migrate, image: `+kit.WorkloadImage+`, args: [append, /no-such-folder/file]}]}}}}`)
	page.open(console + "/#/Application/" + s.Name + "/broken/logs")
	page.shows("no-such-folder")
	page.choose("Container", "main")
	page.shows("waiting to start")
}
