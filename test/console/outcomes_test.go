//go:build linux

package console

import (
	"testing"
	"time"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"
)

const oneMember = `ttl: 3d, maxTTL: 9d, parameters: [{name: tag, default: v1}], members: [{name: web, object: {apiVersion: dormouse.dev/v1alpha1,
	kind: Application, spec: {` + sleepyApp + `}}}]`

func TestAnActionShowsWhatCameOfIt(t *testing.T) {
	s := shared(t)
	runApps(s)
	s.Kube("create", "rolebinding", "members", "--clusterrole=edit", "--serviceaccount="+s.Name+":default")
	s.Object("EnvironmentTemplate", "shop", oneMember)
	s.Object("Environment", "pr", "template: shop, parameters: {tag: v2}")
	s.AwaitField("environment/pr", ".status.state", "Running")
	s.Text(s.Run("wake", "pr-web", "--actor=bob", "--for=1h", "--reason=a demo"))
	page := openConsole(s)
	page.visit("Environment/pr")
	page.shows(".facts", "Template shop", `Parameter tag "v2"`, "in 2d 23h")
	page.click("Sleep")
	page.shows("[role=alert]", "called off", "bob")
	page.click("Suspend…")
	page.click("Suspend")
	page.shows("[role=alert]", "Your suspension is stored, but application/pr-web is woken by bob (a demo) until")
	page.holds(`!/\dT\d\d:/.test(document.body.innerText)`)
	page.click("Resume")
	page.holds(`!document.querySelector("[role=alert]")`)
	page.click("Extend…")
	page.fill("by", "8h"+kb.Enter)
	page.shows("[role=status]", "It now ends on")
	page.shows(".facts", "in 3d 7h")

	page.click("Delete…")
	page.fill("name", "pr"+kb.Enter)
	page.shows(".blank", "Nothing")
}

func TestAWakeNeverUndoesItselfOrSomebodyElsesSuspension(t *testing.T) {
	s := shared(t)
	runApps(s)
	s.App("shop", sleepyApp)
	asleep(s, "application/shop")
	page := openConsole(s)
	page.visit("Application/shop")
	at := page.place("Wake")
	page.do(chromedp.MouseClickXY(at.X, at.Y))
	page.place("Sleep")
	at = page.place("Sleep")
	page.do(chromedp.MouseClickXY(at.X, at.Y, chromedp.ClickCount(2)))
	page.shows("h1", "Running")
	s.Throughout(time.Second, s.FieldIs("application/shop", ".status.state", "Running"))

	s.Text(s.Run("resume", "shop"))
	s.Text(s.Run("suspend", "shop", "--actor=bob", "--for=1h", "--reason=a restore"))
	page.shows("tr", "Stopped", "bob")
	page.click("Wake")
	page.shows("dialog", "It is suspended by bob (a restore)")
	page.click("Keep awake")
	page.shows("h1", "Running")
	s.AwaitText("application/shop", ".status.woken[0].until", "Z")
}
