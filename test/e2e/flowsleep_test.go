//go:build linux

package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/trace"
	"dormouse.dev/dormouse/test/internal/kit"
)

const standardModule = "flowmodule/standard"

// awaitFlowsAsleep waits until the namespace's flows have no pod that has not ended.
func (s space) awaitFlowsAsleep() {
	s.T.Helper()
	s.AwaitField(standardModule, ".status.state", "Asleep")
	if pods := s.Kube("get", "pods", "--field-selector=status.phase!=Succeeded", "-o", "name"); strings.Contains(pods, "dormouse-flow") {
		s.T.Fatalf("the flows are asleep, with the pods %s", pods)
	}
}

func (s space) runsOf(flow string) []trace.Run {
	s.T.Helper()
	var listed struct{ Runs []trace.Run }
	s.Must(json.Unmarshal([]byte(s.Text(s.Run("flow", "runs", flow, "-o", "json"))), &listed))
	return listed.Runs
}

func TestFlowsSleepAndAreWokenByARequestASignalAnEditAndARetry(t *testing.T) {
	s := shared(t)
	from := s.client(nil)
	s.Object("FlowModule", "standard", "sleep: {after: 2s}")
	spec := func(encoded string) string {
		return `durable: true, nodes: [{name: web, component: http_server}, {name: start, component: signal},
			{name: wait, component: delay}, {name: parse, component: json_decode}, {name: show, component: display}], edges: [
			{from: web:request, to: wait:in, configuration: {delay: 8000, context: "{{$.path}}"}},
			{from: wait:out, to: show:in, configuration: {text: "{{$}}"}},
			{from: start:out, to: parse:request, configuration: {encoded: "` + encoded + `"}},
			{from: parse:response, to: show:in, configuration: {text: "got {{$.decoded}}"}}]`
	}
	s.Object("Flow", "job", spec("oops"))
	s.awaitFlowsAsleep()
	s.AwaitReady("flow/job", v1alpha1.ReasonFlowRunning, "asleep")

	// The path is one that the gateway would answer itself for an Application. The step outlasts sleep.after.
	s.Must(from.AwaitAddress(s.Ctx, "job-web:80"))
	_, err := kit.Fetch(s.Ctx, from.HTTP(), http.MethodGet, "http://job-web:80/healthz")
	s.Must(err)
	s.awaitFlowsAsleep()
	s.Must(s.FieldIs("flownode/job.show", ".status.metadata.text", "/healthz")())

	s.Contains(s.Text(s.Run("flow", "send", "job")), "is stored")
	s.awaitFlowsAsleep()
	woken := s.Text(s.Field(standardModule, ".status.lastWake"))
	s.Contains(woken, "flowsignal/job-")
	runs := s.runsOf("job")
	s.Contains(fmt.Sprint(len(runs), runs[0].Trigger, runs[0].State, runs[1].State, runs[1].Stored), "2 web GET /healthz (202)", "Succeeded", "Failed", "1")
	s.Must(s.FieldIs(standardModule, ".status.lastWake", woken)())

	// A mistake that is made while they sleep leaves what ran before.
	s.Object("Flow", "job", spec("{{$.}}"))
	s.AwaitField("flownode/job.show", ".status.flowGeneration} {.status.runningGeneration", "2 1")
	s.Eventually(func() error {
		_, err := kit.Fetch(s.Ctx, from.HTTP(), http.MethodGet, "http://job-web:80/still")
		return err
	})

	s.Object("Flow", "job", spec("42"))
	s.AwaitField("flow/job", ".status.runningGeneration", "3")
	s.awaitFlowsAsleep()
	s.Contains(s.Text(s.Run("flow", "retry", "job", "--all")), "1 step queued again")
	s.AwaitField("flownode/job.show", ".status.metadata.text", "got 42")
}

func TestARunThatIsAcceptedAsFlowsFallAsleepFinishes(t *testing.T) {
	kit.Slow(t, "its run outlasts the time that a pod usually has to end")
	s := shared(t)
	from := s.client(nil)
	s.Object("FlowModule", "standard", "sleep: {after: 8s}")
	s.Object("Flow", "job", `nodes: [{name: web, component: http_server}, {name: later, component: async},
		{name: wait, component: delay}, {name: show, component: display}], edges: [
		{from: web:request, to: later:in, configuration: {context: "{{$.path}}"}},
		{from: later:out, to: wait:in, configuration: {delay: 35000, context: "{{$}}"}},
		{from: wait:out, to: show:in, configuration: {text: "{{$}}"}}]`)
	s.AwaitReady("flow/job", v1alpha1.ReasonFlowRunning, "running")
	pod := []string{"get", "pods", "-l", v1alpha1.LabelFlowModule, "-o"}
	address := s.Kube(append(pod, "jsonpath={.items[0].status.podIP}")...) + ":" + s.Text(s.Field("flownode/job.web", ".status.listenPort"))

	// A proxy may still have the pod's address for a moment.
	s.Kube("wait", "pods", "-l", v1alpha1.LabelFlowModule, "--for=jsonpath={.metadata.deletionTimestamp}", "--timeout=1m")
	_, err := kit.Fetch(s.Ctx, from.HTTP(), http.MethodGet, "http://"+address+"/late")
	s.Must(err)
	s.AwaitText(standardModule, ".status.why", "a run of flow/job")
	s.AwaitField("flownode/job.show", ".status.metadata.text", "/late")
	s.awaitFlowsAsleep()
	s.Contains(fmt.Sprint(s.runsOf("job")[0].State), "Succeeded")
}

func TestRunningFlowsDoNotHoldUpTheDeletionOfTheirNamespace(t *testing.T) {
	s := shared(t)
	from := s.client(nil)
	s.Object("Flow", "job", `nodes: [{name: web, component: http_server}, {name: later, component: async}, {name: wait, component: delay}],
		edges: [{from: web:request, to: later:in, configuration: {context: "{{$.path}}"}},
		{from: later:out, to: wait:in, configuration: {delay: 600000, context: "{{$}}"}}]`)
	s.AwaitReady("flow/job", v1alpha1.ReasonFlowRunning, "running")
	s.Must(from.AwaitAddress(s.Ctx, "job-web:80"))
	s.Text(kit.Fetch(s.Ctx, from.HTTP(), http.MethodGet, "http://job-web:80/"))

	s.Kube("delete", "namespace", s.Name, "--timeout=2m")
}

func TestWhatKeepsFlowsAwakeIsNamedAndATickWakesThemOnTime(t *testing.T) {
	kit.Slow(t, "it waits for a tick a minute away")
	s := shared(t)
	s.Object("FlowModule", "standard", "sleep: {after: 1s}")
	s.Object("Flow", "clock", "nodes: [{name: tick, component: ticker, settings: {delay: 600000}}]")
	s.AwaitField(standardModule, ".status.why", "needed by the node clock.tick")
	_, err := s.Run("sleep", standardModule)
	s.Refused(err, "the node clock.tick")
	s.Object("FlowSignal", "stop", "flow: clock, node: tick, data: {stop: true}")
	s.awaitFlowsAsleep()

	s.Object("Flow", "clock", "nodes: [{name: watch, component: kube_watch, settings: {apiVersion: v1, kind: ConfigMap}}]")
	s.AwaitField(standardModule, ".status.why", "needed by the node clock.watch")
	s.Object("Flow", "clock", "nodes: [{name: watch, component: nope}]")
	s.AwaitText(standardModule, ".status.why", "flow/clock")

	due := time.Now().Add(75 * time.Second).Truncate(time.Minute).Add(time.Minute).UTC()
	s.Object("Flow", "clock", fmt.Sprintf(`nodes: [{name: tick, component: cron, settings: {schedule: "%d %d * * *"}}, {name: log, component: debug}],
		edges: [{from: tick:out, to: log:in, configuration: "{{$}}"}]`, due.Minute(), due.Hour()))
	s.awaitFlowsAsleep()
	time.Sleep(time.Until(due))
	s.AwaitField("flownode/clock.tick", ".status.metadata.lastTick", due.Format(time.RFC3339))
	woken := s.Timestamp(standardModule, ".status.lastWake.time")
	if !woken.Before(due) {
		t.Errorf("it was woken at %v, for a tick at %v", woken, due)
	}
	s.awaitFlowsAsleep()
	runs := s.runsOf("clock")
	s.Contains(runs[len(runs)-1].Trigger.String(), "tick")
}
