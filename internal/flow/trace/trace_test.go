package trace

import (
	"encoding/hex"
	"io"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"

	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/value"
)

func TestGoodRunsDoNotPushOutFailedOnes(t *testing.T) {
	var recorder Recorder
	recorder.Add(Run{ID: "bad", Flow: "f", Failures: []*component.Failure{{Node: "a"}}})
	for i := range 3 * Kept {
		recorder.Add(Run{ID: strconv.Itoa(i), Flow: "f"})
	}
	if runs := recorder.Runs("f"); len(runs) != Kept+1 || runs[Kept].ID != "bad" || runs[Kept-1].ID != strconv.Itoa(3*Kept-1) {
		t.Errorf("it has %v", runs)
	}
}

func TestExport(t *testing.T) {
	received := make(chan *tracepb.TracesData, 1)
	collector := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		data := &tracepb.TracesData{}
		if err := proto.Unmarshal(body, data); err != nil || request.URL.Path != "/v1/traces" {
			t.Errorf("%s: %v", request.URL, err)
		}
		if got := request.Header.Get("Authorization"); got != "Basic a2V5==" {
			t.Errorf("the credential is %q", got)
		}
		received <- data
	}))
	defer collector.Close()
	exporter := NewExporter(collector.URL+"/v1/traces", "a=b, Authorization=Basic%20a2V5==\n", "team", "standard")
	go exporter.Run(t.Context())
	const id = "000102030405060708090a0b0c0d0e0f"
	exporter.Add(Run{
		ID:    id,
		Spans: []Span{{ID: "0000000000000002", Parent: "0000000000000001", Node: "a", Port: "in", Error: "no", Payload: value.OfInt(1)}},
	})
	span := (<-received).GetResourceSpans()[0].GetScopeSpans()[0].GetSpans()[0]
	if hex.EncodeToString(span.GetTraceId()) != id ||
		span.GetParentSpanId()[7] != 1 ||
		span.GetName() != "a:in" ||
		span.GetStatus().GetMessage() != "no" ||
		len(span.GetEvents()) != 1 {
		t.Errorf("got %v", span)
	}
}
