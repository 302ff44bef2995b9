//go:build linux

package console

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"dormouse.dev/dormouse/internal/netutil/pipe"
	"dormouse.dev/dormouse/test/internal/kit"
)

func TestTheOverviewFollowsTheClusterAndWakesNothing(t *testing.T) {
	s := shared(t)
	runApps(s)
	page := openConsole(s)
	page.shows(".blank", "Nothing")
	s.App("shop", sleepyApp)
	s.App("blog",
		`deploymentConfig: {deployment: {template: {spec: {containers: [{name: main, image: web, ports: [{containerPort: 80}], resources: {requests: {cpu: 500m, memory: 1Gi}}}]}}},
		service: {ports: [{port: 80}]}}, sleep: {after: 1h, allowFrom: [{cidr: 198.18.0.0/16}]}`)
	page.lists("blog", "shop")
	asleep(s, "application/blog")
	page.shows(".row", "blog", "Asleep")
	page.shows(".row", "shop", "Running", "shop."+s.Name)
	page.shows(".figures", "Asleep 1 of 2", "0.5 CPU and 1 GiB of memory", "no wakes")
	page.holds(`document.querySelector(".row .strip i.asleep") && document.querySelector(".chart i.asleep")`)

	page.keys("/")
	page.holds(`document.activeElement.type === "search"`)
	page.fill("Search", "asleep")
	page.lists("blog")
	page.keys(kb.ArrowDown + kb.Enter)
	page.shows("h1", "blog", "Asleep")
	page.shows("tr", "Awake", "False", "SleepRequested")
	page.picture("application")
	page.click("Events")
	page.shows("tr", "Asleep")
	page.click("YAML")
	page.shows("pre", "kind: Application", "cpu: 500m")
	page.click("Logs")
	page.shows(".blank", "is asleep, and its logs went with its pods", "press Wake")
	page.keys("o")
	page.do(chromedp.Reload())
	page.lists("blog")
	s.Throughout(time.Second, s.FieldIs("application/blog", ".status.state}{.status.lastWake", "Asleep"))

	page.fill("Search", "no such thing")
	page.shows(".blank", "Nothing matches")
	page.fill("Search", "")
	ports, err := plane.Entrance(s.Ctx, s.Key("application-blog"), gateway)
	s.Must(err)
	conn, err := net.Dial("tcp", ports[0].String())
	s.Must(err)
	defer conn.Close()
	page.shows(".row", "blog", "Running")
	page.shows(".figures", "Asleep 0 of 2", "median", "1 wake, slowest")
	page.picture("overview")

	// A console that starts later knows of that wake from the events.
	openConsole(s).shows(".figures", "1 wake, slowest")
	s.Kube("delete", "application", "shop")
	page.lists("blog")
}

func TestThePowerButtonsDoWhatTheCommandsDo(t *testing.T) {
	s := shared(t)
	runApps(s)
	s.App("shop", sleepyApp)
	page := openConsole(s, grant(s, "ada", "dormouse-waker"))
	page.shows(".row", "shop", "Running")
	page.click("shop")
	page.click("Sleep")
	page.shows("h1", "Asleep")
	page.click("Wake")
	page.shows("h1", "Running")
	s.AwaitField("application/shop", ".status.woken[*].actor", "ada")

	page.click("Suspend…")
	page.fill("reason", markup)
	page.picture("suspend")
	page.keys(kb.Enter)
	page.shows("h1", "Stopped")
	page.shows("tr", "Stopped", "ada", markup, "on resume")
	s.AwaitField("application/shop", ".status.suspended[*].reason", markup)
	page.click("Resume")
	page.shows("h1", "Running")

	s.Text(s.Run("wake", "shop", "--actor=bob", "--for=1h"))
	page.shows("tr", "Awake", "bob")
	page.click("Sleep")
	page.shows("[role=alert]", "cannot sleep now", "bob")
	page.click("End all holds")
	s.AwaitField("application/shop", ".status.woken", "")

	page.click("Events")
	page.shows(".blank", "You may not see this", "events")
	s.Kube("delete", "application", "shop")
	page.shows("[role=alert]", "This has been deleted")
}

func TestRightsInOneNamespaceAreEnough(t *testing.T) {
	s := shared(t)
	other := kit.NewSpace(t, plane.Access, "other")
	closed := kit.NewSpace(t, plane.Access, "closed")
	s.App("mine", sleepyApp)
	other.App("ours", sleepyApp)
	closed.App("theirs", sleepyApp)
	grant(other, "grace", "dormouse-view")
	page := openConsole(s, grant(s, "grace", "dormouse-view"))
	page.lists("mine")
	page.shows(".top", "as grace")

	for _, namespace := range []string{"Not a name", other.Name, closed.Name} {
		page.click("Add a namespace")
		page.fill("namespace", namespace+kb.Enter)
		switch namespace {
		case other.Name:
			page.lists("ours")
		case closed.Name:
			page.shows(".blank", "You may not see this", `User "grace" cannot list`)
			page.picture("forbidden")
		default:
			page.shows("dialog", "is not a namespace's name")
			page.keys(kb.Escape)
		}
	}
	page.fill("Namespace", "All")
	page.lists("mine", "ours")
	page.shows(".notice", "In "+closed.Name+" you may not watch")

	page.click("mine")
	page.shows("h1", "mine")
	page.holds(`document.querySelectorAll(".title button").length === 0 && !` + find("Logs"))
	page.holds(fmt.Sprintf(`location.hash = "#/Application/%s/theirs"`, closed.Name))
	page.shows(".blank", "You may not see this")
	page.visit("Application/missing")
	page.shows(".blank", "Not found")
}

func TestAnOutageIsShownAndOutlived(t *testing.T) {
	s := shared(t)
	s.App("before", sleepyApp)
	// The console reaches the API server through a relay that can be cut.
	relay := func(address string) (_ string, cut func()) {
		listener, err := net.Listen("tcp", address)
		s.Must(err)
		ctx, cancel := context.WithCancel(s.Ctx)
		go pipe.Forward(ctx, listener, func(context.Context) (io.ReadWriteCloser, error) { //nolint:errcheck // It ends by being cut.
			conn, err := net.Dial("tcp", strings.TrimPrefix(s.Config.Host, "https://"))
			if err == nil {
				context.AfterFunc(ctx, func() { _ = conn.Close() })
			}
			return conn, err
		})
		return listener.Addr().String(), func() { cancel(); _ = listener.Close() }
	}
	address, cut := relay("127.0.0.1:0")
	console := serve(s, nil, "--server=https://"+address)
	page := open(s, console.url)
	page.lists("before")

	cut()
	page.shows("[role=alert]", "The cluster does not answer")
	page.lists("before")
	page.picture("disconnected")
	s.App("during", sleepyApp)
	s.Kube("delete", "application", "before")
	relay(address)
	page.lists("during")
	page.holds(`!document.querySelector("[role=alert]")`)

	s.Must(console.Process.Signal(os.Interrupt))
	page.shows("[role=alert]", "Disconnected", "check that it still runs")
	again := serve(s, nil, "--port="+console.origin[strings.LastIndex(console.origin, ":")+1:])
	page.shows("[role=alert]", "no valid token")
	page.holds(fmt.Sprintf("location.href = %q", again.url))
	page.shows(".top", "Live")
	page.lists("during")
}

func TestTheTokenLeavesTheAddressAndIsNeeded(t *testing.T) {
	s := shared(t)
	console := serve(s, nil)
	page := open(s, console.origin)
	page.shows(".blank", "Open the console from its address")
	page.holds(fmt.Sprintf("location.href = %q", console.url))
	page.shows(".top", "Live")
	page.holds(`location.hash === "#/" && document.cookie === ""`)

	const background = `getComputedStyle(document.documentElement).backgroundColor`
	light, err := evaluate[string](page, background)
	s.Must(err)
	page.click("Switch between light and dark")
	page.do(chromedp.Reload())
	page.shows(".top", "Live")
	page.holds(fmt.Sprintf("%s !== %q", background, light))

	_, err = s.Run("console", "build")
	s.Refused(err, "dormouse vm console build")
}

func TestTheBrowserIsStartedWithAKeyThatWorksOnce(t *testing.T) {
	s := shared(t)
	dir := t.TempDir()
	s.Must(os.WriteFile(dir+"/xdg-open", []byte("#!/bin/sh\necho \"$1\" >\"$0.url\"\n"), 0o755))
	console := serve(s, []string{"PATH=" + dir}, "--open")
	var given []byte
	s.Eventually(func() (err error) {
		given, err = os.ReadFile(dir + "/xdg-open.url")
		if !bytes.HasSuffix(given, []byte("\n")) {
			return errors.Join(err, errors.New("no browser has been started"))
		}
		return nil
	})
	if bytes.Contains(given, []byte(console.token)) {
		t.Error("the browser's command line has the token")
	}
	open(s, string(given)).shows(".top", "Live")
	open(s, string(given)).shows(".blank", "no valid token")
}

func TestAClusterWithoutDormouseSaysSo(t *testing.T) {
	t.Parallel()
	bare, err := kit.StartBarePlane(t.Context(), plane.Tools)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(bare.Stop)
	openConsole(kit.NewSpace(t, bare.Access)).shows(".blank", "dormouse install")
}

func TestALongListHasOnlyItsVisibleRowsAndFollowsTheKeyboard(t *testing.T) {
	s := shared(t)
	for i := range 80 {
		s.Object("Disk", fmt.Sprintf("disk-%02d", i), "resources: {storage: 1Gi}")
	}
	page := openConsole(s)
	page.holds(`document.querySelector("[aria-rowcount='81']") && document.querySelectorAll(".rows a").length < 50`)
	for i := range 60 {
		page.keys("j")
		page.holds(fmt.Sprintf(`document.activeElement.textContent === "disk-%02d" && document.activeElement.closest(".row").nextSibling`,
			i))
	}
	page.holds(`!` + find("disk-00"))
	page.keys(kb.Enter)
	page.shows("h1", "disk-59")
}
