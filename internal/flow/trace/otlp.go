package trace

import (
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	resourcepb "go.opentelemetry.io/proto/otlp/resource/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
)

const (
	exportQueue, exportBatch = 1024, 64
	exportTimeout            = 10 * time.Second
)

// Exporter sends runs to an OpenTelemetry collector, using OTLP over HTTP. It drops runs if the collector cannot keep
// up.
type Exporter struct {
	url      string
	headers  http.Header
	resource *resourcepb.Resource
	queue    chan Run
}

// NewExporter returns an exporter for one module. Nothing is sent until Run is called. headers is a list such as
// name=value,name=value, whose values may be percent-encoded.
func NewExporter(endpoint, headers, namespace, module string) *Exporter {
	const path = "/v1/traces"
	parsed := http.Header{"Content-Type": {"application/x-protobuf"}}
	for pair := range strings.SplitSeq(headers, ",") {
		if name, value, isPair := strings.Cut(pair, "="); isPair {
			decoded, _ := url.PathUnescape(value)
			parsed.Set(strings.TrimSpace(name), strings.TrimSpace(cmp.Or(decoded, value)))
		}
	}
	return &Exporter{
		url:      strings.TrimSuffix(strings.TrimSuffix(endpoint, "/"), path) + path,
		headers:  parsed,
		queue:    make(chan Run, exportQueue),
		resource: &resourcepb.Resource{Attributes: attributes("service.name", "dormouse-flow-"+module, "k8s.namespace.name", namespace)},
	}
}

// Add queues a run without blocking, or drops it if the queue is full.
func (e *Exporter) Add(run Run) {
	select {
	case e.queue <- run:
	default:
	}
}

// Run sends queued runs until ctx is cancelled.
func (e *Exporter) Run(ctx context.Context) {
	failing := false
	for {
		var spans []*tracepb.Span
		select {
		case <-ctx.Done():
			return
		case run := <-e.queue:
			spans = convert(run)
		}
		for range min(len(e.queue), exportBatch) {
			spans = append(spans, convert(<-e.queue)...)
		}
		err := e.send(ctx, spans)
		if err != nil && !failing {
			slog.Warn("traces are being dropped; check spec.otlpEndpoint of the FlowModule", "error", err)
		}
		failing = err != nil
	}
}

func (e *Exporter) send(ctx context.Context, spans []*tracepb.Span) error {
	// TracesData has the same wire format as ExportTraceServiceRequest, whose package would add a dependency on
	// grpc-gateway.
	body, err := proto.Marshal(&tracepb.TracesData{ResourceSpans: []*tracepb.ResourceSpans{{
		Resource:   e.resource,
		ScopeSpans: []*tracepb.ScopeSpans{{Scope: &commonpb.InstrumentationScope{Name: "dormouse.dev/flow"}, Spans: spans}},
	}}})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, exportTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header = e.headers.Clone()
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("the collector answered %s", response.Status)
	}
	return nil
}

func convert(run Run) (spans []*tracepb.Span) {
	id := func(text string) []byte {
		raw, _ := hex.DecodeString(text)
		return raw
	}
	for _, span := range run.Spans {
		converted := &tracepb.Span{
			TraceId:           id(run.ID),
			SpanId:            id(span.ID),
			ParentSpanId:      id(span.Parent),
			Name:              span.Node + ":" + span.Port,
			Kind:              tracepb.Span_SPAN_KIND_INTERNAL,
			StartTimeUnixNano: uint64(span.Start.UnixNano()),
			EndTimeUnixNano:   uint64(span.End.UnixNano()),
			Attributes: attributes(
				"dormouse.flow", run.Flow,
				"dormouse.node", span.Node,
				"dormouse.edge", span.Edge,
				"dormouse.attempts", strconv.Itoa(span.Attempts),
			),
		}
		if span.Error != "" {
			converted.Status = &tracepb.Status{Code: tracepb.Status_STATUS_CODE_ERROR, Message: span.Error}
		}
		if !span.Payload.IsNull() {
			converted.Events = []*tracepb.Span_Event{
				{Name: "data", TimeUnixNano: converted.StartTimeUnixNano, Attributes: attributes("payload", span.Payload.String())},
			}
		}
		spans = append(spans, converted)
	}
	return spans
}

func attributes(pairs ...string) (list []*commonpb.KeyValue) {
	for i := 0; i < len(pairs); i += 2 {
		text := &commonpb.AnyValue_StringValue{StringValue: strings.ToValidUTF8(pairs[i+1], "")}
		list = append(list, &commonpb.KeyValue{Key: pairs[i], Value: &commonpb.AnyValue{Value: text}})
	}
	return list
}
