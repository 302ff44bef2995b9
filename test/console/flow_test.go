//go:build linux

package console

import (
	"os"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/names"
	"dormouse.dev/dormouse/test/internal/kit"
)

func (t *tab) addNode(component, name string) {
	t.T.Helper()
	t.click("Add node")
	t.fill("Search components", component+kb.Enter)
	t.shows(".inspector h2", "Node")
	t.fill("name", name)
	t.place("Node " + name)
}

func startModule(s *kit.Space, module string, command ...string) {
	s.T.Helper()
	replica, err := plane.StartModule(s.Ctx, s.Name, module, command...)
	s.Must(err)
	s.T.Cleanup(replica.Kill)
	s.Must(replica.StandForPod(s.Ctx, s.Name, module))
}

func TestAFlowIsDrawnSavedFiredAndTraced(t *testing.T) {
	s := shared(t)
	page := openConsole(s)
	page.click("New flow")
	page.fill("name", "greet"+kb.Enter)
	page.shows(".blank", "No nodes yet")
	page.addNode("signal", "start")
	page.addNode("json_decode", "parse")
	page.addNode("router", "route")
	page.fill("routes 1", "yes")
	page.click("Remove routes 2")
	page.addNode("debug", "print")

	// An edge is made by dragging, by the keyboard, and by two clicks.
	from := page.place("Output start:out")
	to := page.place("Input parse:request")
	page.do(chromedp.DragAndDropXY(from.X, from.Y, to.X, to.Y))
	page.shows(".problems", "start:out -> parse:request", "encoded")
	page.fill("encoded", "{{$.text}}")
	page.fill("context", "")
	page.focus("Output parse:response")
	page.keys(kb.Enter)
	page.shows(".hint", "From parse:response")
	page.focus("Input route:input")
	page.keys(kb.Enter)
	page.click("Add to conditions")
	page.fill("condition", "true")
	page.fill("route", "yes")
	page.fill("context", "{not JSON")
	page.click("Save")
	page.shows(".mistake", "This starts as JSON, and is not")
	page.fill("context", "{{$.decoded}}")
	page.picture("edge")
	page.click("Output route:out_yes")
	page.click("Input print:in")
	page.addNode("delay", "spare")
	page.click("Node spare")
	page.keys(kb.Delete)
	page.holds(`!document.querySelector(".problems") && !` + find("Node spare"))
	page.click("Save")

	s.Object("Flow", "by-hand", `nodes: [{name: start, component: signal}, {name: parse, component: json_decode},
		{name: route, component: router, settings: {routes: ["yes"]}}, {name: print, component: debug}],
		edges: [{from: "start:out", to: "parse:request", configuration: {encoded: "{{$.text}}"}},
			{from: "parse:response", to: "route:input", configuration: {context: "{{$.decoded}}", conditions: [{route: "yes", condition: true}]}},
			{from: "route:out_yes", to: "print:in", configuration: "{{$}}"}]`)
	const written = ".spec}{.metadata.labels}{.metadata.annotations"
	s.AwaitField("flow/greet", written, s.Text(s.Field("flow/by-hand", written)))
	startModule(s, v1alpha1.StandardModule)
	page.shows("h1", "greet", "Ready")

	page.holds(
		`(window.moved = [], addEventListener("animationstart", (event) => event.target.matches(".message") && moved.push(event.target.style.offsetPath)), true)`)
	page.click("Fire signal…")
	page.fill("context", `{"text": "[\"`+markup+`\", 9007199254740993]"}`)
	page.picture("fire")
	page.click("Fire")
	page.shows(".step", "print:in", markup, "9007199254740993")
	page.shows(".run", "start signal")
	page.holds(`new Set(moved).size === 3 && document.querySelectorAll(".edge.taken").length === 3`)
	page.picture("run")

	page.click("Debug")
	page.shows(".printed", "print", markup, "9007199254740993")
	page.picture("debug")
	page.click("Its run")

	page.click("Fire signal…")
	page.holds(find("context") + `.value.includes("9007199254740993")`)
	page.fill("context", `{"text": "oops"}`)
	page.click("Fire")
	page.shows(".run", "Failed at parse")
	page.holds(`document.querySelector(".step .mistake") && document.querySelector(".node.wrong strong").textContent === "parse"`)
	page.shows(".step", "parse:request", `"encoded": "oops"`)
	page.picture("failed-run")
	page.fill("Search runs", "not json")
	page.holds(`document.querySelectorAll(".run").length === 1`)
}

func TestAConcurrentEditIsReportedAndNotOverwritten(t *testing.T) {
	s := shared(t)
	const nodes = "nodes: [{name: start, component: signal, settings: {context: 9007199254740993}}]"
	s.Object("Flow", "shared", "description: first, "+nodes)
	page := openConsole(s)
	page.visit("Flow/shared")
	page.fill("description", "mine")
	s.Object("Flow", "shared", "description: theirs, "+nodes)
	page.shows("[role=alert]", "Someone else has changed this flow")
	page.click("Save")
	page.holds(`performance.getEntriesByType("resource").some((one) => one.responseStatus === 409)`)
	s.Must(s.FieldIs("flow/shared", ".spec.description", "theirs")())

	// The draft outlasts a look at another page.
	page.click("YAML")
	page.shows("pre", "description: theirs")
	page.click("Graph")
	page.click("Compare")
	page.shows("mark", "description: theirs")
	page.shows("mark", "description: mine")
	page.picture("conflict")
	page.click("Discard mine")
	page.holds(find("description") + `.value === "theirs"`)

	// A change of anything but the spec is no conflict, and is kept.
	page.fill("description", "second")
	s.Kube("label", "flow", "shared", "team=qa")
	page.click("Save")
	s.AwaitField("flow/shared", ".spec.description} {.metadata.labels.team} {.spec.nodes[0].settings.context", "second qa 9007199254740993")

	page.shows("[role=status]", "Saved")
	page.fill("description", "third")
	s.Object("Flow", "shared", "description: again, "+nodes)
	page.click("Compare")
	page.shows("mark", "description: again")
	page.click("Replace theirs with mine")
	s.AwaitField("flow/shared", ".spec.description", "third")
}

func TestAViewerSeesTheExampleFlowAndCannotSaveIt(t *testing.T) {
	s := shared(t)
	example, err := os.ReadFile("../../examples/flows/previews.yaml")
	s.Must(err)
	s.Apply(string(example))
	page := openConsole(s, grant(s, "viewer", "view"))
	page.visit("Flow/previews")
	page.click("Node hook")
	page.place("Output gate:out_signed")
	page.holds(`document.querySelectorAll(".node").length === 9 && document.querySelectorAll(".edge").length === 11 && ` +
		find("path") + `.value === "/github"`)
	page.picture("flow")
	page.fill("path", "/elsewhere")
	page.shows(".tools", "You may not change this flow")
	page.holds("!" + find("Save") + " && !" + find("Fire signal…"))
	page.control("s")
	page.shows("[role=alert]", "Not allowed", `cannot update resource "flows"`)
	page.click("Discard")
	page.click("Runs")
	page.shows(".runs", "no module of the flow previews is running")
}

func TestAnotherModulesNodeHasItsOwnFormAndPorts(t *testing.T) {
	s := shared(t)
	example, err := os.ReadFile("../../examples/module/flow.yaml")
	s.Apply(s.Text(string(example), err))
	startModule(s, "greeter", plane.ExampleModule())
	s.AwaitText("flowmodule/greeter", ".status.components", "greet")
	page := openConsole(s)
	page.visit("Flow/greet")
	page.addNode("greet", "second")
	page.place("Output second:out")
	page.holds(find("greeting") + `.placeholder === "Hello"`)
	page.fill("greeting", "Hi")
	page.click("Save")
	s.AwaitField("flow/greet", ".spec.nodes[2]", `{"component":"greet","module":"greeter","name":"second","settings":{"greeting":"Hi"}}`)
}

func TestAFailedDurableRunIsRetriedOnTheMendedFlow(t *testing.T) {
	s := shared(t)
	s.Object("Flow", "job",
		`durable: true, nodes: [{name: start, component: signal}, {name: parse, component: json_decode}, {name: show, component: display}],
		edges: [{from: "start:out", to: "parse:request", configuration: {encoded: oops}}, {from: "parse:response", to: "show:in", configuration: {text: "got {{$.decoded}}"}}]`)
	store, err := plane.StartFlowStore(s.Ctx, s.Name)
	s.Must(err)
	t.Cleanup(store.Kill)
	startModule(s, v1alpha1.StandardModule, plane.Dormouse, "module", "--store-address="+store.At(names.StorePort))
	page := openConsole(s)
	page.visit("Flow/job")
	page.click("Fire signal…")
	page.click("Fire")
	page.place("Retry failed steps")

	page.focus("Edge start:out -> parse:request")
	page.keys(kb.Enter)
	page.fill("encoded", "42")
	page.click("Save")
	s.AwaitField("flow/job", ".status.runningGeneration", "2")
	page.click("Runs")
	page.click("Retry failed steps")
	s.AwaitField("flownode/job.show", ".status.metadata.text", "got 42")
	page.shows(".run", "Succeeded after retry", "generation 1")
	page.shows(".node", "show", "got 42")
}
