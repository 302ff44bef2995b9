package engine_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"

	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/flowtest"
	"dormouse.dev/dormouse/internal/flow/value"
)

const mebibyte = 1 << 20

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapAlloc)
}

func TestALoopKeepsOnlyItsLatestMessage(t *testing.T) {
	var atTheEnd int64
	b := flowtest.New(t, custom("weigh", func(context.Context, value.Value) (value.Value, error) {
		atTheEnd = liveHeap()
		return value.Value{}, nil
	})).Run(`nodes: [{name: a, component: modify}, {name: b, component: json_encode}, {name: c, component: router},
		{name: end, component: weigh}, {name: aside, component: modify}], edges: [
		{from: a:out, to: b:request, configuration: {context: {s: "{{$.s}}x", round: "{{$.round + 1}}"}}},
		{from: a:out, to: aside:in, configuration: {}},
		{from: b:response, to: c:input, configuration: {context: "{{$.context}}", conditions: [{route: A, condition: "{{$.context.round < 80}}"}]}},
		{from: c:out_a, to: a:in, configuration: {context: "{{$}}"}}, {from: c:default, to: end:in, configuration: 1}]`)
	before := liveHeap()
	if _, err := b.Send(t.Context(), "a:in", `{"context":{"round":0,"s":"`+strings.Repeat("x", mebibyte)+`"}}`); err != nil {
		t.Fatal(err)
	}
	if grown := (atTheEnd - before) / mebibyte; atTheEnd == 0 || grown > 20 {
		t.Errorf("after 80 rounds of 1 MiB, %d MiB are still in use", grown)
	}
}

func TestNewRunsAreRefusedWhileTheBudgetIsUsedUp(t *testing.T) {
	arrived := make(chan struct{})
	finish := make(chan struct{})
	b := flowtest.New(t, custom("wait", func(context.Context, value.Value) (value.Value, error) {
		arrived <- struct{}{}
		<-finish
		return value.Value{}, nil
	}))
	const size = 32 << 10
	b.Budget = 2*size + size/2
	url := b.Run(`nodes: [{name: web, component: http_server}, {name: a, component: wait}],
		edges: [{from: web:request, to: a:in, configuration: "{{$.body}}"}]`).URL("web")
	statuses := make(chan string, 1)
	post := func() {
		response, err := http.Post(url, "text/plain", strings.NewReader(strings.Repeat("x", size)))
		if err != nil {
			statuses <- err.Error()
			return
		}
		defer response.Body.Close()
		text, _ := io.ReadAll(response.Body)
		statuses <- fmt.Sprintf("%d after %q: %s", response.StatusCode, response.Header.Get("Retry-After"), text)
	}
	for range 3 {
		go post()
		<-arrived
	}
	post()
	flowtest.Contains(t, <-statuses, `503 after "1"`, "budget")
	fails(t, b, "a:in", "1", "budget")
	_, err := b.Receive(t.Context(), engine.Step{Flow: flowtest.Name, Edge: "web:request -> a:in"})
	flowtest.Contains(t, fmt.Sprint(err), "budget")

	close(finish)
	for range 3 {
		flowtest.Contains(t, <-statuses, "204")
	}
	go post()
	<-arrived
	flowtest.Contains(t, <-statuses, "204")
}

func TestARunCannotGrowFarPastTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// A split needs its array until its last item is done, so each round of this loop keeps one.
		b := flowtest.New(t).Run(`nodes: [{name: a, component: split}], edges: [{from: a:out, to: a:in, configuration: {array: ["{{$.item}}"]}}]`)
		b.Budget = mebibyte
		fails(t, b, "a:in", `{"array":["`+strings.Repeat("x", mebibyte)+`"]}`, "node a", "budget of 1 MiB")
		if b.Full() {
			t.Error("the run has ended, and still uses the budget")
		}
	})
}

func TestWhatCollectKeepsCountsAgainstTheBudget(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := flowtest.New(t).Run("nodes: [{name: a, component: collect}]")
		b.Budget = 1000
		_, err := b.Send(t.Context(), "a:item", `{"index":0,"total":2,"item":"`+strings.Repeat("x", 1000)+`"}`)
		whileWaiting := b.Full()
		_ = b.Drain(t.Context())
		if err != nil || !whileWaiting || b.Full() {
			t.Errorf("the budget is used up while the group waits: %t, and afterwards: %t; %v", whileWaiting, b.Full(), err)
		}
	})
}
