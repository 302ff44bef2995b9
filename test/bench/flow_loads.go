//go:build linux

package main

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"dormouse.dev/dormouse/test/internal/kit"
	"dormouse.dev/dormouse/test/internal/sandbox"
)

const (
	chainLength, chainBatch = 10, 1000
	routeQuery              = "/route?kind=b&name=ada"
	webhookKey              = "a key for the benchmark"
	webhookSenders          = 16
	// webhookNotice is what the flow sends on, and the sink answers with.
	webhookNotice = `{"number":412,"author":"ada"}`
)

// extraFields gives the sizes of the chain's objects, by how many fields they have besides the three that change.
var extraFields = []int{0, 4, 13}

var loadClient = &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: webhookSenders}}

// chainField is the name that the object's first text field has after a stage.
func chainField(stage int) string { return []string{"name", "label"}[stage%2] }

// chainYAML returns the nodes and edges of the chain for one size. A stage builds a new object, and so names every field.
func chainYAML(extra int) (nodes, edges string) {
	nodes = fmt.Sprintf("{name: parse%d, component: json_decode}, {name: split%[1]d, component: split}, {name: join%[1]d, component: collect}", extra)
	edges = fmt.Sprintf(`{from: "web:request_chain%d", to: "parse%[1]d:request", configuration: {encoded: "{{$.body}}"}},
		{from: "parse%[1]d:response", to: "split%[1]d:in", configuration: {array: "{{$.decoded}}"}},
		{from: "join%[1]d:response", to: web:response, configuration: {body: "{{$.items[-1]}}"}}`, extra)
	from, item := fmt.Sprint("split", extra), "$.item"
	for stage := 1; stage <= chainLength; stage++ {
		to := fmt.Sprintf("s%d-%d", extra, stage)
		fields := fmt.Sprintf(`id: "{{%s.id}}", %s: "{{%[1]s.%[3]s}}", stage: %d`, item, chainField(stage), chainField(stage-1), stage)
		for i := range extra {
			fields += fmt.Sprintf(`, field%d: "{{%s.field%[1]d}}"`, i, item)
		}
		nodes += ", {name: " + to + ", component: modify}"
		edges += fmt.Sprintf(`, {from: "%s:out", to: "%s:in", configuration: {context: {%s, index: "{{$.index}}", total: "{{$.total}}"}}}`,
			from, to, fields)
		from, item = to, "$"
	}
	edges += fmt.Sprintf(`, {from: "%s:out", to: "join%d:item", configuration: {item: "{{$}}", index: "{{$.index}}", total: "{{$.total}}"}}`,
		from, extra)
	return nodes, edges
}

func benchFlowYAML(sink string) string {
	routes := "{name: route, method: GET, path: /route}, {name: hook, method: POST, path: /hook}"
	nodes := `{name: shape, component: modify}, {name: route, component: router},
		{name: verify, component: hmac_verify, settings: {scheme: github}}, {name: gate, component: router, settings: {routes: [signed]}},
		{name: decode, component: json_decode}, {name: action, component: router, settings: {routes: [opened]}}, {name: notify, component: http_client}`
	edges := `{from: web:request_route, to: shape:in, configuration: {context: {kind: "{{$.requestParams.kind[0]}}", who: "{{$.requestParams.name[0]}}", seen: true}}},
		{from: shape:out, to: route:input, configuration: {context: "{{$}}", conditions: [{route: A, condition: "{{$.kind == 'a'}}"}, {route: B, condition: "{{$.kind == 'b'}}"}]}},
		{from: route:out_a, to: web:response, configuration: {statusCode: 400}}, {from: route:out_b, to: web:response, configuration: {body: "{{$}}"}},
		{from: web:request_hook, to: verify:request, configuration: {context: "{{$.body}}", payload: "{{$.body}}", secret: "` + webhookKey + `",
			signature: "{{$.headers[?(@.key == 'X-Hub-Signature-256')].value}}"}},
		{from: verify:response, to: gate:input, configuration: {context: "{{$.context}}", conditions: [{route: signed, condition: "{{$.valid}}"}]}},
		{from: gate:default, to: web:response, configuration: {statusCode: 401}},
		{from: gate:out_signed, to: decode:request, configuration: {encoded: "{{$}}"}},
		{from: decode:response, to: action:input, configuration: {context: "{{$.decoded}}", conditions: [{route: opened, condition: "{{$.decoded.action == 'opened'}}"}]}},
		{from: action:default, to: web:response, configuration: {statusCode: 204}},
		{from: action:out_opened, to: notify:request, configuration: {method: POST, url: "` + sink + `", body: {number: "{{$.number}}", author: "{{$.sender.login}}"}}},
		{from: notify:response, to: web:response, configuration: {body: "{{$.response.body}}"}}`
	for _, extra := range extraFields {
		moreNodes, moreEdges := chainYAML(extra)
		routes += fmt.Sprintf(", {name: chain%d, method: POST, path: /chain%[1]d}", extra)
		nodes += ", " + moreNodes
		edges += ", " + moreEdges
	}
	return kit.ObjectYAML("Flow", "bench",
		"nodes: [{name: web, component: http_server, settings: {routes: ["+routes+"]}}, "+nodes+"], edges: ["+edges+"]")
}

// repeat has several senders call send for loadLength, and returns the calls per second.
func repeat(senders int, send func() error) (float64, error) {
	start := time.Now()
	var calls atomic.Int64
	var group errgroup.Group
	for range senders {
		group.Go(func() (err error) {
			for err == nil && time.Since(start) < loadLength {
				err = send()
				calls.Add(1)
			}
			return err
		})
	}
	err := group.Wait()
	return float64(calls.Load()) / time.Since(start).Seconds(), err
}

func postJSON(ctx context.Context, url, body, signature string) (status int, answer []byte, _ error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if signature != "" {
		request.Header.Set("X-Hub-Signature-256", signature)
	}
	response, err := loadClient.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	answer, err = io.ReadAll(response.Body)
	return response.StatusCode, answer, err
}

func batchOf(extra int) string {
	items := make([]string, chainBatch)
	for i := range items {
		items[i] = fmt.Sprintf(`{"id":%d,"name":"item-%[1]d","stage":0`, i)
		for field := range extra {
			items[i] += fmt.Sprintf(`,"field%d":"value-%d"`, field, i)
		}
	}
	return "[" + strings.Join(items, "},") + "}]"
}

// loadChain returns the messages per second that pass all the stages, with as many of each size.
func loadChain(ctx context.Context, url string) (float64, error) {
	batches := map[int]string{}
	for _, extra := range extraFields {
		batches[extra] = batchOf(extra)
	}
	rate, err := repeat(2, func() error {
		for extra, batch := range batches {
			status, answer, err := postJSON(ctx, fmt.Sprint(url, "/chain", extra), batch, "")
			var last struct {
				ID, Stage int
				Name      string
			}
			isWhole := json.Unmarshal(answer, &last) == nil && strings.Count(string(answer), `"value-`) == extra
			if !isWhole || last.ID != chainBatch-1 || last.Stage != chainLength || last.Name != fmt.Sprint("item-", last.ID) {
				return errors.Join(err, fmt.Errorf("%s answered %d: %.200s", url, status, answer))
			}
		}
		return nil
	})
	return rate * float64(len(batches)*chainBatch), err
}

func loadRoute(ctx context.Context, tools *kit.Tools, url string) (float64, error) {
	body, err := kit.Fetch(ctx, http.DefaultClient, http.MethodGet, url+routeQuery)
	fields := strings.Split(strings.Trim(body, "{}"), ",")
	if !slices.Equal(slices.Sorted(slices.Values(fields)), []string{`"kind":"b"`, `"seen":true`, `"who":"ada"`}) {
		return 0, errors.Join(err, fmt.Errorf("%s answered %q", url, body))
	}
	return wrkURL(ctx, tools, url+routeQuery)
}

// webhookBody returns 20 KB of nested objects, with about the mix of short and long texts that a forge sends.
func webhookBody() string {
	body := `{"action":"opened","number":412,"sender":{"login":"ada","id":7},"commits":[`
	for i := 0; len(body) < 20_000; i++ {
		body += fmt.Sprintf(`{"id":"%040x","distinct":true,"size":%d,"url":"https://forge.example.com/api/repos/shop/web/commits/%040[1]x",`+
			`"message":"Round the total\n\nIt was \"off\" by a cent.","author":{"name":"Ada","email":"ada@example.com","site_admin":false},`+
			`"modified":["cart/total.go","cart/total_test.go"]},`, i, i*37)
	}
	return strings.TrimSuffix(body, ",") + "]}"
}

// loadWebhook returns the signed webhooks per second that are verified, decoded, routed, sent on and answered.
func loadWebhook(ctx context.Context, url string) (float64, error) {
	body := webhookBody()
	sign := func(key string) string {
		signer := hmac.New(sha256.New, []byte(key))
		signer.Write([]byte(body))
		return "sha256=" + hex.EncodeToString(signer.Sum(nil))
	}
	if status, _, err := postJSON(ctx, url+"/hook", body, sign("another key")); status != http.StatusUnauthorized {
		return 0, errors.Join(err, fmt.Errorf("%s answered a wrong signature with %d", url, status))
	}
	signature := sign(webhookKey)
	var want, got map[string]any
	_ = json.Unmarshal([]byte(webhookNotice), &want)
	_, answer, err := postJSON(ctx, url+"/hook", body, signature)
	if json.Unmarshal(answer, &got) != nil || !maps.Equal(got, want) {
		return 0, errors.Join(err, fmt.Errorf("%s answered %.200s", url, answer))
	}
	return repeat(webhookSenders, func() error {
		status, again, err := postJSON(ctx, url+"/hook", body, signature)
		if err == nil && len(again) != len(answer) {
			err = fmt.Errorf("%s answered %d: %.200s", url, status, again)
		}
		return err
	})
}

// serveSink answers each request with its body, until ctx is cancelled.
func serveSink(ctx context.Context) (url string, _ error) {
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", sandbox.NextAddress().String()+":0")
	if err != nil {
		return "", err
	}
	echo := func(response http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		_, _ = response.Write(body)
	}
	server := &http.Server{Handler: http.HandlerFunc(echo), ReadHeaderTimeout: time.Minute}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go func() { _ = server.Serve(listener) }()
	return "http://" + listener.Addr().String(), nil
}
