//go:build linux

package console

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/reconcile/kube"
	"dormouse.dev/dormouse/test/internal/adbd"
	"dormouse.dev/dormouse/test/internal/kit"
)

func TestAnEnvironmentIsMadeFromAFormAndGroupsItsMembers(t *testing.T) {
	s := shared(t)
	runApps(s)
	s.App("alone", sleepyApp)
	s.Kube("create", "rolebinding", "members", "--clusterrole=dormouse-edit", "--serviceaccount="+s.Name+":default")
	page := openConsole(s)
	page.click("New environment")
	page.shows(".blank", "No templates")
	s.Object("EnvironmentTemplate", "preview", `description: "A shop with its database", maxTTL: 7d, sleep: {after: 1h},
		parameters: [{name: tag, description: "`+markup+`", pattern: "v[0-9]+"}, {name: size, type: integer, default: 1},
			{name: debug, type: boolean, default: false}, {name: tier, enum: [small, large], default: small}],
		members: [
			{name: db, object: {apiVersion: dormouse.dev/v1alpha1, kind: Application, spec: {image: db, port: 80}}},
			{name: web, needs: [db], object: {apiVersion: dormouse.dev/v1alpha1, kind: Application, spec: {image: "web:${{ parameters.tag }}", port: 80}}}]`)
	page.click("Dormouse")
	page.click("New environment")
	page.shows("form", markup, "at most 7d")
	page.fill("name", "pr-7")
	page.fill("parameter:tag", "latest")
	page.fill("parameter:size", "3")
	page.fill("parameter:debug", "true")
	page.fill("ttl", "3d"+kb.Enter)
	page.shows("[role=alert]", "tag", "v[0-9]+")
	page.picture("new-environment")
	page.fill("parameter:tag", "v2"+kb.Enter)
	page.shows("h1", "pr-7", "Running")
	s.AwaitField("environment/pr-7", ".spec.parameters} {.spec.ttl} {.spec.owner",
		`{"debug":true,"size":3,"tag":"v2"} 3d system:local-cluster`)
	page.shows("tr", "web", "Running", "db")

	page.click("Extend…")
	page.fill("by", "30d"+kb.Enter)
	page.shows("dialog", "at most 7d")
	page.fill("by", "2d"+kb.Enter)
	page.shows(".facts", "Ends", "in 4d 23h")
	page.click("Sleep")
	page.shows("h1", "Asleep")
	page.picture("environment")
	page.click("Dormouse")
	page.lists("pr-7", "pr-7-db", "pr-7-web", "alone")
	page.shows(".figures", "Asleep 2 of 3")
	page.picture("grouped")
	page.fill("Search", "pr-7-web")
	page.lists("pr-7", "pr-7-web")
}

func TestAPreviewShowsItsOwnerAddressAndEnd(t *testing.T) {
	s := shared(t)
	_, err := s.Kubectl(s.Ctx, `{apiVersion: dormouse.dev/v1alpha1, kind: Preview, metadata: {name: preview-pr-9},
  spec: {owner: reviewer, ttl: 3d, hosts: [shop]}}`, "create", "--filename=-")
	s.Must(err)
	s.AwaitField("preview/preview-pr-9", ".status.urls[0]", "https://preview-pr-9--shop.example.com")
	inside := *s
	inside.Name = "preview-pr-9"
	page := openConsole(&inside)
	page.shows(".row.group", "preview-pr-9", "reviewer", "ends in 2d 23h", "https://preview-pr-9--shop.example.com")
	page.shows(".row.member", "Group")
	page.picture("previews")
	page.visit("Preview/preview-pr-9")
	page.click("Extend…")
	page.fill("by", "2d"+kb.Enter)
	page.shows(".facts", "Ends", "in 4d 23h")
}

func TestAGroupShowsItsWorkloadsAndWhatKeepsRunning(t *testing.T) {
	s := shared(t)
	runPods(s, "app", 8080, func(net.Listener) {})
	s.Apply(kit.PartYAML("web") + "---\n{apiVersion: v1, kind: Pod, metadata: {name: bare}, spec: {containers: [{name: main, image: web}]}}")
	s.Object("SleepGroup", "shop", "")
	s.AwaitReady("sleepgroup/shop", v1alpha1.ReasonAvailable)
	page := openConsole(s)
	page.click("shop")
	page.shows("tr", "Pod/bare", "nothing would create it again")
	page.click("Sleep")
	page.shows("tr", "Deployment/web", "Asleep")
	page.picture("group")
}

func TestADeviceShowsItsScreenOnlyWhenAskedAndListsItsTasks(t *testing.T) {
	kit.Slow(t, "it waits for a device and its tasks")
	s := shared(t)
	s.Must(s.AllowAndroid(s.Ctx, s.Name))
	adb, err := s.StartADB(s.Ctx)
	s.Must(err)
	t.Cleanup(adb.Stop)
	shell := filepath.Join(t.TempDir(), "sh")
	s.Must(os.WriteFile(shell, fmt.Appendf(nil, "#!/bin/sh\nscreencap() { %q screencap; }\neval \"$2\"\n", s.StandIn), 0o755))
	runPods(s, v1alpha1.LabelDevice, 5555, adbd.Device{Shell: shell}.Serve)
	s.Device("pixel", "index: 0, sleep: {after: 1h}")
	asleep(s, "redroidinstance/pixel")

	page := open(s, serve(s, adb.Env).url)
	page.visit("RedroidInstance/pixel/tasks")
	page.shows(".blank", "No task has run")
	page.click("Screen")
	page.place("Wake and take a screenshot")
	s.Throughout(time.Second, s.FieldIs("redroidinstance/pixel", ".status.state}{.status.lastWake", "Asleep"))
	page.click("Wake and take a screenshot")
	page.holds(`document.querySelector(".screen img")?.naturalWidth === 720`)
	page.shows("h1", "Running")
	page.picture("screen")

	s.Task("smoke", "instances: [{name: pixel}], integrations: [{name: tool, image: TOOLS}]")
	page.click("Tasks")
	page.shows("tr", "smoke", "Active")
	page.picture("tasks")
	page.click("smoke")
	page.click("Runs")
	page.shows("tr", "pixel", "Active")
}

// No controller sees this Devenv, since its pods could not run here. The test stores what one would.
func TestTheKubeconfigOfADevenvIsTheCommands(t *testing.T) {
	s := shared(t)
	s.Object("Devenv", "mine", "")
	page := openConsole(s)
	page.visit("Devenv/mine")
	page.click("Download kubeconfig")
	page.shows("[role=alert]", "once it has first started")

	stored, err := kube.Kubeconfig(
		"mine",
		&clientcmdapi.Cluster{Server: "https://mine", CertificateAuthorityData: []byte("authority")},
		"admin",
		&clientcmdapi.AuthInfo{Token: "t"},
	)
	s.Must(err)
	s.Kube("create", "secret", "generic", "mine-kubeconfig", "--from-literal="+v1alpha1.KubeconfigKey+"="+string(stored))
	s.Kube(
		"patch",
		"devenv",
		"mine",
		"--subresource=status",
		"--type=merge",
		`--patch={"status": {"kubeconfigRef": {"name": "mine-kubeconfig"}}}`,
	)
	downloads := t.TempDir()
	_, err = chromedp.CallBrowser(
		page.ctx,
		cdpbrowser.SetDownloadBehavior,
		cdpbrowser.SetDownloadBehaviorParams{Behavior: "allow", DownloadPath: downloads},
	)
	s.Must(err)
	page.click("Download kubeconfig")
	want := s.Text(s.Run("devenv", "kubeconfig", "mine"))
	s.Contains(want, "credential")
	s.Eventually(func() error {
		if got, err := os.ReadFile(filepath.Join(downloads, "mine.kubeconfig.yaml")); string(got) != want {
			return fmt.Errorf("got %q and %w, want %q", got, err, want)
		}
		return nil
	})
}

func TestTheSerialTerminalReachesARealGuest(t *testing.T) {
	kit.Slow(t, "it boots a guest")
	if host == nil && os.Getenv("CI") == "" {
		t.Skip("this runs a virtual machine, which needs root")
	}
	s := shared(t)
	s.Must(host.Start(s.Ctx))
	s.Must(kit.ApplyYAML(s.Ctx, plane, "",
		"{apiVersion: dormouse.dev/v1alpha1, kind: InstanceType, metadata: {name: small}, capabilities: {cpu: 1, memory: 128Mi}}"))
	s.Object("Instance", "box", "image: host:tiny, instanceTypeRef: {name: small}, rootDiskSize: 128Mi, sleep: {after: 1h}")
	s.AwaitField("instance/box", ".status.state", "Running")
	console := serve(s, nil, grant(s, "linus", "dormouse-edit"))
	page := open(s, console.url)
	page.visit("Instance/box/terminal")
	page.click("Attach")
	page.holds(`document.activeElement.closest(".xterm")`)
	s.AwaitText("instance/box", ".status.woken[*].reason", "console")
	page.keys("\r")
	page.shows(".xterm-rows", "#")
	page.keys("kept=$((6*7)); echo \"" + markup + "\" $kept\r")
	page.shows(".xterm-rows", markup+" 42")
	page.picture("terminal")
	page.do(chromedp.KeyEvent("]", chromedp.KeyModifiers(chromedp.ModifierCtrl)))
	s.AwaitField("instance/box", ".status.woken", "")

	// The guest prints this only once the log is open, which must follow.
	page.click("Logs")
	page.shows(".log", markup+" 42")
	serial := s.Command(s.Ctx, s.Dormouse, "vm", "console", "-n", s.Name, "box")
	typed, err := serial.StdinPipe()
	s.Must(err)
	s.Must(serial.Start())
	_, err = typed.Write([]byte("echo later $kept\r"))
	s.Must(err)
	page.shows(".log", "later 42")
	s.Must(serial.Process.Signal(os.Interrupt))
	_ = serial.Wait()

	s.Text(s.Run("sleep", "box"))
	page.click("Status")
	page.click("Logs")
	page.shows(".log", markup+" 42")
	page.picture("logs")
	s.Throughout(time.Second, s.FieldIs("instance/box", ".status.state}{.status.lastWake", "Asleep"))

	page.click("Snapshots")
	page.click("Take a snapshot…")
	page.fill("name", "Not a name")
	page.click("Take snapshot")
	page.shows("[role=alert]", "cannot name a snapshot")
	page.fill("name", "before")
	page.click("Take snapshot")
	page.shows("tr", "before", "memory and disks")
	page.click("Restore…")
	page.click("Restore")
	page.shows("tr", "before", "Last restored")
	page.picture("snapshots")

	page.click("Terminal")
	page.click("Wake and attach")
	page.shows("h1", "Running")
	page.holds(`document.activeElement.closest(".xterm")`)
	page.keys("echo still $kept\r")
	page.shows(".xterm-rows", "still 42")
	s.Must(console.Process.Signal(os.Interrupt))
	page.shows("[role=alert]", "Disconnected")
	s.Must(console.Wait())
	s.Must(s.FieldIs("instance/box", ".status.woken", "")())
}
