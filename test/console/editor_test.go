//go:build linux

package console

import (
	"os"
	"strings"
	"testing"

	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"dormouse.dev/dormouse/api/v1alpha1"
)

const (
	threeNodes = "nodes: [{name: start, component: signal}, {name: shape, component: modify}, {name: print, component: debug}]"
	toShape    = `{from: "start:out", to: "shape:in", configuration: {context: {id: 9007199254740993}}}`
)

func (t *tab) selectEdge(id string) {
	t.T.Helper()
	t.focus("Edge " + id)
	t.keys(kb.Enter)
}

// control presses a letter with Ctrl. A browser without a window leaves copying to the command that is given with the key.
func (t *tab) control(letter string, commands ...string) {
	t.T.Helper()
	for _, kind := range []input.DispatchKeyEventType{"rawKeyDown", "keyUp"} {
		key := input.DispatchKeyEventParams{Type: kind, Modifiers: 2, Key: letter, Code: "Key" + strings.ToUpper(letter), Commands: commands}
		_, err := chromedp.Call(t.ctx, input.DispatchKeyEvent, key)
		t.Must(err)
		commands = nil
	}
}

func TestWhatIsTypedIsNeverLostOrChanged(t *testing.T) {
	s := shared(t)
	s.Object("Flow", "typed", threeNodes+", edges: ["+toShape+`, {from: "shape:out", to: "log:in"}]`)
	page := openConsole(s)
	page.visit("Flow/typed")
	const broken = `{"n": {{$.n}}}`
	page.selectEdge("start:out -> shape:in")
	page.fill("context", broken)
	page.click("Node print")
	page.fill("name", "print_result")
	page.click("Node start")
	page.click("YAML")
	page.click("Graph")
	page.shows(".problems", "configuration.context: This starts as JSON", "print name: A name has up to 63")
	page.click("Save")
	page.shows("[role=alert]", "Nothing was saved")
	page.holds(find("context") + ".value === `" + broken + "`")
	page.picture("mistakes")
	s.Must(s.FieldIs("flow/typed", ".metadata.generation", "1")())

	page.fill("context", "1.10")
	page.shows(".mistake", "would be stored as 1.1")
	page.click("Take back")
	page.fill("context", "[ok] done")
	page.holds(`document.querySelector("summary").click() ?? true`)
	page.fill("initialDelayMs", "5s")
	page.fill("maxAttempts", "0")
	page.shows(".problems", "start:out -> shape:in retryPolicy.initialDelayMs", "maxAttempts must be a whole number from 1 to 100")
	page.fill("initialDelayMs", "")
	page.fill("maxAttempts", "5"+kb.Backspace+"7")

	// On its way, the name is that of the node which an edge lacks.
	page.click("Node print")
	page.fill("name", "logger")
	page.click("Save")
	s.AwaitField("flow/typed", ".spec.nodes[2].name} {.spec.edges[1].to} {.spec.edges[0].retryPolicy} {.spec.edges[0].configuration",
		`logger log:in {"maxAttempts":7} {"context":"[ok] done"}`)

	page.selectEdge("start:out -> shape:in")
	page.click("configuration as JSON")
	page.fill("configuration", "")
	page.keys(`{"context": 1}`)
	page.click("Save")
	s.AwaitField("flow/typed", ".spec.edges[0].configuration", `{"context":1}`)
}

func TestNodesAreCopiedEdgesAreMovedAndAllIsUndone(t *testing.T) {
	s := shared(t)
	s.Object("Flow", "canvas", threeNodes+", edges: ["+toShape+"]")
	page := openConsole(s)
	page.visit("Flow/canvas")
	page.shows(".caption", "{id}")
	page.click("Node start")
	page.control("a")
	page.shows(".inspector", "3 nodes")
	page.control("c", "copy")
	page.control("v", "paste")
	page.selectEdge("start-2:out -> shape-2:in")
	from := page.place("Move its end")
	to := page.place("Input print:in")
	page.do(chromedp.DragAndDropXY(from.X, from.Y, to.X, to.Y))
	page.shows(".inspector h2", "start-2:out → print:in")
	page.fill("From", "shape-2:out")
	page.shows(".inspector h2", "shape-2:out → print:in")
	page.click("Save")
	const edge = ".spec.edges[1].from} {.spec.edges[1].to} {.spec.edges[1].configuration.context.id"
	s.AwaitField("flow/canvas", edge, "shape-2:out print:in 9007199254740993")

	page.shows("[role=status]", "Saved")
	page.click("Node shape")
	page.keys(kb.Delete)
	page.holds("!" + find("Node shape"))
	page.click("Undo")
	page.shows("[role=status]", "Saved")
	for page.place("Node shape"); page.has("Undo"); {
		page.click("Undo")
	}
	page.holds(`document.querySelectorAll(".node").length === 3`)
	page.click("Node print")
	page.control("y")
	page.control("s")
	s.AwaitField("flow/canvas", edge, "start-2:out shape-2:in 9007199254740993")
}

func (t *tab) has(name string) bool {
	t.T.Helper()
	t.place("Manifest")
	has, err := evaluate[bool](t, "Boolean("+find(name)+")")
	t.Must(err)
	return has
}

func TestWorkIsSavedWhenItsFlowIsDeletedOrItsNameIsTaken(t *testing.T) {
	s := shared(t)
	s.Object("Flow", "taken", threeNodes)
	page := openConsole(s)
	page.visit("Flow/taken")
	page.fill("description", "mine")
	s.Kube("delete", "flow", "taken")
	page.shows("[role=alert]", "Save creates the flow again")
	page.click("Save")
	s.AwaitField("flow/taken", ".spec.description} {.spec.nodes[2].name", "mine print")

	page.visit("new-flow/taken")
	page.addNode("signal", "own")
	page.click("Save")
	page.shows("[role=alert]", "already a flow called taken")
	page.click("Save as…")
	page.fill("name", "free"+kb.Enter)
	s.AwaitField("flow/free", ".spec.nodes[*].name", "own")
}

func TestALateAnswerLeavesTheUserOnThePageThatTheyWentTo(t *testing.T) {
	s := shared(t)
	page := openConsole(s)
	// The answer to a write waits for answer(). It has been read by then, so the page has acted on it before the next script.
	page.holds(`((send) => window.fetch = async (url, request) => {
		const response = await send(url, request);
		if (!["PUT", "DELETE"].includes(request.method)) return response;
		const text = await response.text();
		await new Promise((answer) => window.answer = answer);
		return {ok: response.ok, text: async () => text};
	})(window.fetch)`)
	leave := func(after string) {
		t.Helper()
		page.holds(`window.answer`)
		page.holds(`location.hash = "#/savings"`)
		page.holds(`(window.answer(), delete window.answer)`)
		hash, err := evaluate[string](page, "location.hash")
		s.Must(err)
		if hash != "#/savings" {
			t.Fatalf("the answer to %s took the user to %s", after, hash)
		}
	}

	page.visit("new-flow/first")
	page.addNode("signal", "own")
	page.click("Save")
	leave("Save")

	page.visit("Flow/first")
	page.click("Save as…")
	page.fill("name", "second"+kb.Enter)
	leave("Save as")

	page.visit("Flow/second")
	page.click("Delete…")
	page.fill("name", "second"+kb.Enter)
	leave("Delete")
}

func TestCompareMarksALineThatAlsoStandsElsewhere(t *testing.T) {
	s := shared(t)
	flow := func(from string) {
		s.Object("Flow", "twice", threeNodes+", edges: ["+toShape+`, {from: "shape:out", to: "shape:in"}, {from: "`+from+`", to: "print:in"}]`)
	}
	flow("shape:out")
	page := openConsole(s)
	page.visit("Flow/twice")
	page.fill("description", "mine")
	flow("start:out")
	page.click("Compare")
	page.shows("[aria-label='In the cluster'] mark", "from: start:out")
	page.shows("[aria-label=Yours] mark", "from: shape:out")
}

func TestFireSaysWhatWouldRun(t *testing.T) {
	s := shared(t)
	hook := func(route, body string) {
		s.Object("Flow", "hook", `secrets: [vault], nodes: [{name: web, component: http_server}, {name: pick, component: router, settings: {routes: [cat, dog]}}],
			edges: [{from: "web:request", to: "pick:input", configuration: {conditions: [{route: `+route+`, condition: true}]}},
			{from: "pick:out_dog", to: "web:response", configuration: {body: "`+body+`"}}]`)
	}
	hook("dgo", "ok")
	startModule(s, v1alpha1.StandardModule)
	page := openConsole(s)
	page.visit("Flow/hook")
	page.shows(".problems", "dgo")
	page.click("Fire signal…")
	page.shows("dialog", "has never run", "no signal node")
	page.holds(`!document.querySelector("dialog option[value='web:response']") && !` + find("Fire"))
	page.keys(kb.Escape)

	hook("dog", "ok")
	s.AwaitField("flow/hook", ".status.runningGeneration", "2")
	hook("dog", "[[secret:vault/key]]")
	page.shows(".problems", "no Secret vault")
	page.click("Fire signal…")
	page.shows("dialog", "this runs generation 2")
	page.keys(kb.Escape)
	page.fill("description", "an edit elsewhere")
	page.place("Discard")
	page.shows(".problems", "no Secret vault")
}

func TestALargeGraphOpensWholeAndFollowsTheSelection(t *testing.T) {
	s := shared(t)
	example, err := os.ReadFile("../../examples/preview/flow.yaml")
	s.Apply(s.Text(string(example), err))
	page := openConsole(s)
	page.visit("Flow/preview")
	const inView = `((one) => {
		const box = one.getBoundingClientRect(), frame = document.querySelector(".frame").getBoundingClientRect();
		return box.left >= frame.left && box.right <= frame.right && box.top >= frame.top && box.bottom <= frame.bottom;
	})`
	const allInView = `document.querySelectorAll(".node").length > 10 && [...document.querySelectorAll(".node")].every` + inView
	page.holds(allInView)
	page.picture("whole")
	for range 6 {
		page.click("Zoom in")
	}
	page.holds("!(" + allInView + ")")
	page.picture("zoomed")
	page.click("Add node")
	page.fill("Search components", "delay"+kb.Enter)
	page.holds(inView + `(document.querySelector(".node.selected"))`)
	page.click("Fit to view")
	page.holds(allInView)
}
