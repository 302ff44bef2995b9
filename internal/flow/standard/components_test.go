package standard_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/mail"
	"net/textproto"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"
	"pgregory.net/rapid"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/flowtest"
	"dormouse.dev/dormouse/internal/flow/script"
	"dormouse.dev/dormouse/internal/flow/standalone"
	"dormouse.dev/dormouse/internal/flow/value"
)

func TestMain(m *testing.M) {
	if slices.Contains(os.Args, script.WorkerCommand) {
		_ = script.Work(os.Stdin, os.Stdout)
		return
	}
	m.Run()
}

// single runs one node, and returns a function that sends it JSON and gives what left it, or the error.
func single(t testing.TB, component, settings, input string, outputs ...string) func(data string) string {
	t.Helper()
	edges := ""
	for _, output := range outputs {
		edges += `{from: "a:` + output + `", to: "b:in", configuration: "{{$}}"},`
	}
	b := flowtest.New(t).Run("nodes: [{name: a, component: " + component + ", settings: {" + settings +
		"}}, {name: b, component: debug}], edges: [" + edges + "]")
	return func(data string) string {
		if _, err := b.Send(t.Context(), "a:"+input, data); err != nil {
			return "error: " + err.Error()
		}
		_ = b.Drain(t.Context())
		return strings.Join(b.Shown(), " ")
	}
}

func quote(text string) string { return value.OfString(text).String() }

func TestComponents(t *testing.T) {
	// The signatures are the examples in RFC 4231 and in GitHub's manual.
	const github = `"secret":"It's a Secret to Everybody","signature":"sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17"`
	for _, c := range []struct{ component, settings, ports, data, want string }{
		{"signal", "context: 1", "_control out", `{}`, `1`},
		{"signal", "context: 1", "_control out", `{"context":2}`, `2`},
		{"async", "", "in out", `{"context":[1]}`, `[1]`},
		{"router", "", "input out_b", `{"context":7,"conditions":[{"route":"A"},{"route":"B","condition":true}]}`, `7`},
		{"router", "", "input default", `{"context":7,"conditions":[{"route":"A"}]}`, `7`},
		{"router", "", "input default", `{"conditions":[{"route":"C"}]}`, `no route "C"`},
		{"split", "", "in out", `{"array":[5,6]}`, `"item":5,"index":0,"total":2} {"context":null,"item":6,"index":1`},
		{"array_filter", "", "request result", `{"array":[{"n":1},{"n":5},{}],"query":"$.n > 2"}`, `"items":[{"n":5}],"count":1,"total":3`},
		{"array_filter", "", "request result", `{"array":[{"n":"x"}],"query":"$.n > 2"}`, `array[0]`},
		{"array_filter", "skipUnevaluable: true", "request result", `{"array":[{"n":"x"}],"query":"$.n > 2"}`, `"count":0`},
		{"array_get", "", "request result", `{"array":["a","b"],"index":1}`, `"item":"a"`},
		{
			"group_by",
			"",
			"in out",
			`{"items":[{"a":{"k":"y"}},{"a":{"k":"x"}},{"a":{"k":"y"}}],"groupByPath":"a.k"}`,
			`[{"key":"x","items":[{"a":{"k":"x"}}],"count":1},{"key":"y"`,
		},
		{"retry", "initialDelayMs: 1", "request retry", `{"attempt":2}`, `"attempt":3,"nextDelayMs":4`},
		{"retry", "", "request failed", `{"attempt":4}`, `max_attempts`},
		{"retry", "", "request failed", `{"retryable":false}`, `not_retryable`},
		{"json_decode", "", "request response", `{"encoded":"{\"n\":12345678901234567890123}"}`, `"decoded":{"n":12345678901234567890123}`},
		{
			"json_decode",
			"",
			"request response",
			`{"encoded":"` + strings.Repeat("[", 20000) + `"}`,
			`node a: the message is nested more than`,
		},
		{"json_encode", "", "request response", `{"document":{"a":"<"}}`, `"encoded":"{\"a\":\"<\"}"`},
		{"csv_encode", "", "request response", `{"rows":[{"a":"x,y","b":-1},{"c":"=1+1"}]}`, `"encoded":"a,b,c\n\"x,y\",-1,\n,,'=1+1\n"`},
		{"csv_encode", "", "request response", `{"rows":[{"a":1},{"a":""},{"a":2}]}`, `"encoded":"a\n1\n\"\"\n2\n"`},
		{"csv_decode", "", "request response", `{"encoded":"a\n1\n\"\"\n\n2\n"}`, `"rows":[{"a":"1"},{"a":""},{"a":"2"}]`},
		{"csv_encode", "columns: [a], failOnMissing: true", "request response", `{"rows":[{}]}`, `rows[0] has no a`},
		{
			"text_chunk",
			"chunkSize: 12, overlap: 0",
			"request response",
			`{"text":"één twee\n\ndrie vier"}`,
			`"text":"één twee\n\n","start":0,"end":10},{"index":1,"text":"drie vier"`,
		},
		{
			"hash",
			"",
			"request response",
			`{"data":"what do ya want for nothing?","hmacKey":"Jefe"}`,
			`5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843`,
		},
		{"hmac_verify", "scheme: github", "request response", `{"payload":"Hello, World!",` + github + `}`, `"valid":true`},
		{"hmac_verify", "scheme: github", "request response", `{"payload":"Hello, World?",` + github + `}`, `"valid":false`},
		{"hmac_verify", "", "request response", `{"secret":"key"}`, `"valid":false`},
		{"hmac_verify", "", "request response", `{"secret":""}`, `anyone could sign`},
		{"hmac_verify", "scheme: stripe", "request response", `{"secret":"key","signature":"t=1,v1=00"}`, `too far from now`},
		{"auth_header_parser", "", "in out", `{"headers":[{"key":"authorization","value":"Basic YTpi"}]}`, `"found":true,"user":"a"`},
		{
			"go_template",
			`templates: [{name: t, content: '{{template "p" .}} {{.n}}'}], partials: [{name: p, content: "<b>{{.s}}</b>"}]`,
			"request response",
			`{"renderData":{"s":"<i>","n":12345678}}`, `"content":"<b>&lt;i&gt;</b> 12345678"`,
		},
		{
			"go_template",
			`timeoutSeconds: 0.1, templates: [{name: t, content: '{{range 1000000000000}}{{end}}'}]`,
			"request response",
			`{}`,
			`ran for longer than 100ms`,
		},
		{
			"js_eval",
			`script: "return {sum: input.a + 1, id: input.id + 1n, day: new Date(0), none: undefined}"`,
			"request response",
			`{"inputData":{"a":1,"id":9007199254740993}}`,
			`{"sum":2,"id":9007199254740994,"day":"1970-01-01T00:00:00.000Z"}`,
		},
		{
			"js_eval",
			`script: "export default async function (list) { return list.map(n => n * 2) }"`,
			"request response",
			`{"inputData":[1,2]}`,
			`"outputData":[2,4]`,
		},
		{"js_eval", `script: "input.x = 1"`, "request response", `{"inputData":{}}`, `"outputData":null`},
		{
			"js_eval",
			`script: "return ['a1'.match(/[0-9]/), [, 1], {f() {}}]"`,
			"request response",
			`{}`,
			`"outputData":[["1"],[null,1],{}]`,
		},
		{"js_eval", `script: "return 10n ** 400n"`, "request response", `{}`, `is out of range; send it as a string`},
		{"js_eval", `script: "return 7n ** 99999999999n", timeoutSeconds: 0.1`, "request response", `{}`, `ran for longer than 100ms`},
		{"js_eval", `script: "throw new Error('no')"`, "request response", `{}`, `node a: Error: no`},
		{"js_eval", `script: "for (;;) {}", timeoutSeconds: 0.1`, "request response", `{}`, `node a: it ran for longer than 100ms`},
		{
			"js_eval",
			`script: "const all = []; for (;;) all.push(new ArrayBuffer(1e7))", timeoutSeconds: 60`,
			"request response",
			`{}`,
			`more than 256 MiB`,
		},
		{"js_eval", `script: "const f = () => f(); f()"`, "request response", `{}`, `nested more than 1000`},
		{"js_eval", `script: "const a = {}; a.a = a; return a"`, "request response", `{}`, `nested more than 128`},
	} {
		ports := strings.Fields(c.ports)
		flowtest.Contains(t, single(t, c.component, c.settings, ports[0], ports[1])(c.data), c.want)
	}
}

func TestCSVAsSpreadsheetsSaveIt(t *testing.T) {
	decode := single(t, "csv_decode", "inferTypes: true", "request", "response")
	const want = `"rows":[{"name":"a;b, c","id":12345678901234567890,"zip":"01234","ok":true}],"headers":["name","id","zip","ok"],"count":1`
	for _, text := range []string{
		"name,id,zip,ok\n\"a;b, c\",12345678901234567890,01234,true",
		"\ufeff\"name\";id;zip;ok\r\n;;;\r\n\"a;b, c\";12345678901234567890;01234;TRUE\r\n\r\n;;;\r\n",
		"sep=|\r\nname|id|zip|ok\r\na;b, c|12345678901234567890|01234|true\r\n",
		"\t\t\t\rname\tid\tzip\tok\ra;b, c\t12345678901234567890\t01234\ttrue\r",
	} {
		flowtest.Contains(t, decode(`{"encoded":`+quote(text)+`}`), want)
	}
	flowtest.Contains(t, decode(`{"encoded":"Price, net, EUR;Count\n1,5;1.200\n2;1.25"}`),
		`[{"Price, net, EUR":"1,5","Count":"1.200"},{"Price, net, EUR":2,"Count":1.25}]`)
	flowtest.Contains(t, decode(`{"encoded":"Price, EUR;Count\n1,5;2"}`), "each comma or semicolon; set delimiter")
	flowtest.Contains(t, decode(`{"encoded":"a,a,\n1,2,3"}`), `{"a":1,"a_2":2,"column3":3}`)
	flowtest.Contains(t, decode(`{"encoded":"a,b\n\n1,2,3"}`), "node a: line 3 has 3 fields")
	flowtest.Contains(t, decode(`{"encoded":"Report\na;b\n1;2"}`), "remove any title")
	flowtest.Contains(t, single(t, "csv_decode", "delimiter: comma", "request", "response")(`{"encoded":"a;b\n1;2"}`),
		"set delimiter to auto or semicolon")
}

func FuzzCSV(f *testing.F) {
	f.Add("sep=;\n\"a\";b\r\n1;\"2\"\"\"\n")
	f.Add("sep=\"\n,,\n")
	f.Fuzz(func(t *testing.T, text string) {
		got := single(t, "csv_decode", "inferTypes: true, allowRagged: true", "request", "response")(`{"encoded":` + quote(text) + `}`)
		if strings.Contains(got, "component panicked") {
			t.Error(got)
		}
	})
}

func TestChunksCoverTheText(t *testing.T) {
	rapid.Check(t, func(r *rapid.T) {
		size := rapid.IntRange(1, 30).Draw(r, "size")
		overlap := rapid.IntRange(0, size-1).Draw(r, "overlap")
		text := rapid.StringOf(rapid.RuneFrom([]rune("aé. \n"))).Draw(r, "text")
		result, err := value.Parse([]byte(single(
			t,
			"text_chunk",
			fmt.Sprintf("chunkSize: %d, overlap: %d", size, overlap),
			"request",
			"response",
		)(`{"text":` + quote(text) + `}`)))
		var joined []rune
		for i, chunk := range result.Get("chunks").Items() {
			letters := []rune(chunk.Get("text").Text())
			joined = append(joined, letters[min(i, 1)*overlap:]...)
			if len(letters) > size {
				r.Errorf("%s is too long", chunk)
			}
		}
		if err != nil || string(joined) != text {
			r.Errorf("got %s, %v", result, err)
		}
	})
}

func TestCollectGathersASplitOrTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := flowtest.New(t).Run(`nodes: [{name: a, component: split}, {name: b, component: collect}, {name: c, component: debug}], edges: [
			{from: a:out, to: b:item, configuration: {item: "{{$.item * 2}}", index: "{{$.total - 1 - $.index}}", total: "{{$.total}}"}},
			{from: b:response, to: c:in, configuration: "{{$.items}}"}, {from: b:timeout, to: c:in, configuration: {late: "{{$.items}}"}}]`)
		_, _ = b.Send(t.Context(), "a:in", `{"array":[1,2,3]}`)
		_, _ = b.Send(t.Context(), "b:item", `{"item":9,"index":0,"total":2}`)
		time.Sleep(time.Hour)
		flowtest.Contains(t, fmt.Sprint(b.Shown()), `[[6,4,2] {"late":[9]}]`)
	})
}

func TestKV(t *testing.T) {
	b := flowtest.New(t).Run(`nodes: [{name: a, component: kv, settings: {maxRecords: 2}}, {name: b, component: debug}],
		edges: [{from: a:query_result, to: b:in, configuration: "{{list($.results[*].document)}}"}]`)
	var failures []error
	for _, change := range []string{
		`{"id":1,"v":1}`,
		`{"id":2,"v":2}`,
		`{"id":1,"v":5}`,
		`{"id":3}`,
		`{"id":2},"operation":"delete"`,
		`{"id":4,"v":0}`,
	} {
		if _, err := b.Send(t.Context(), "a:store", `{"document":`+change+`}`); err != nil {
			failures = append(failures, err)
		}
	}
	_, err := b.Send(t.Context(), "a:query", `{"query":"$.v > 0"}`)
	flowtest.Contains(t, fmt.Sprint(len(failures), failures, err, b.Shown()), "1 [node a: it holds 2 documents", `<nil> [[{"id":1,"v":5}]]`)
}

func TestCronFiresOncePerTickWhoeverLeads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const spec = `nodes: [{name: a, component: cron, settings: {schedule: "*/10 * * * *"}}, {name: b, component: debug}],
			edges: [{from: a:out, to: b:in, configuration: "{{substr(rfc3339(now()), 11, 5)}}"}]`
		first := flowtest.New(t)
		second := flowtest.New(t)
		second.Host = first.Host
		lead := func(length time.Duration, leaders ...*flowtest.Bench) {
			term, lose := context.WithCancel(t.Context())
			defer lose()
			for _, leader := range leaders {
				leader.Run(spec).Lead(term)
			}
			time.Sleep(length)
		}
		lead(25*time.Minute, first, second)
		lead(17 * time.Minute)
		lead(9*time.Minute, second)
		lead(16 * time.Minute)
		lead(4*time.Minute, first)
		// 00:30 is superseded, 00:40 is made up for at 00:42, and at 01:07 the tick of 01:00 is past its deadline.
		flowtest.Contains(t, fmt.Sprint(first.Shown()), `["00:10" "00:20" "00:42" "00:50" "01:10"]`)
	})
}

func TestADurableTickIsRepeatedOnlyIfItWasNotTaken(t *testing.T) {
	// Edges that lead to a response bypass the store. Any other edge needs the store, which this host lacks.
	for edges, repeated := range map[string]bool{"": true, ", {from: b:response, to: web:response, configuration: {}}": false} {
		synctest.Test(t, func(t *testing.T) {
			b := flowtest.New(t).Run(
				`durable: true, nodes: [{name: a, component: cron, settings: {schedule: "@hourly"}}, {name: b, component: json_decode}, {name: web, component: http_server}],
				edges: [{from: a:out, to: b:request, configuration: {encoded: x}}` + edges + "]",
			)
			b.Lead(t.Context())
			time.Sleep(90 * time.Minute)
			if runs := len(b.Runs(flowtest.Name)); runs == 0 || runs > 1 != repeated {
				t.Errorf("with the edges %q the tick was begun %d times", edges, runs)
			}
		})
	}
}

func TestAWatchGoesOnFromWhereItFailed(t *testing.T) {
	const object = `{"apiVersion":"v1","kind":"ConfigMap","metadata":{"name":"a","resourceVersion":"7"}}`
	var watches atomic.Int32
	api := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		response.Header().Set("Content-Type", "application/json")
		switch {
		case !request.URL.Query().Has("watch"):
			fmt.Fprint(response, map[string]string{
				"/api":    `{"versions":["v1"]}`,
				"/apis":   "{}",
				"/api/v1": `{"groupVersion":"v1","resources":[{"name":"configmaps","kind":"ConfigMap"}]}`,
				"/api/v1/configmaps": `{"apiVersion":"v1","kind":"ConfigMapList","metadata":{"resourceVersion":"7"},"items":[` +
					object + "]}",
			}[request.URL.Path])
		case watches.Add(1) == 1:
			response.WriteHeader(http.StatusServiceUnavailable)
		default:
			fmt.Fprint(response, `{"type":"DELETED","object":`+object+"}")
		}
	}))
	defer api.Close()
	b := flowtest.New(t).Run(
		`nodes: [{name: a, component: kube_watch, settings: {apiVersion: v1, kind: ConfigMap}}, {name: b, component: debug}],
		edges: [{from: a:event, to: b:in, configuration: "{{$.type}}"}]`)
	host := b.Host.(*standalone.Host)
	events := make(chan string, 100)
	host.Connect = func(*v1alpha1.Flow) (*rest.Config, string, error) { return &rest.Config{Host: api.URL}, "", nil }
	host.OnShow = func(shown engine.Shown) { events <- shown.Data.Text() }
	b.Lead(t.Context())
	first := <-events
	second := <-events
	if first != "ADDED" || second != "DELETED" {
		t.Errorf("got %s, then %s", first, second)
	}
}

func call(t *testing.T, method, url, body string) string {
	t.Helper()
	request, _ := http.NewRequest(method, url, strings.NewReader(body))
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	answer, _ := io.ReadAll(response.Body)
	return fmt.Sprint(response.StatusCode, " ", response.Header.Get("Content-Type"), " ", string(answer))
}

func TestHTTPServer(t *testing.T) {
	url := flowtest.New(t).Run(
		`nodes: [{name: parse, component: json_decode}, {name: web, component: http_server, settings: {maxBodySize: 1000, routes: [
		{name: get, method: GET, path: "/items/{id}"}, {name: post, method: POST, path: /items}, {name: header, path: /header}, {name: quiet, path: /quiet}]}}], edges: [
		{from: web:request_get, to: web:response, configuration: {body: "{{$.pathParams.id}} {{$.requestParams.q[0]}}"}},
		{from: web:request_header, to: web:response, configuration: {headers: [{key: X-Echo, value: "{{$.body}}"}]}},
		{from: web:request_post, to: parse:request, configuration: {encoded: "{{$.body}}"}},
		{from: parse:response, to: web:response, configuration: {statusCode: 201, body: {half: "{{$.decoded.n / 2}}"}}}]`).URL("web")
	for _, c := range [][4]string{
		{"GET", "/items/7?q=<html>", "", "200 text/plain; charset=utf-8 7 <html>"},
		{"POST", "/items", `{"n":4}`, `201 application/json {"half":2}`},
		{"POST", "/items", `{}`, "500 text/plain; charset=utf-8 node web failed"},
		{
			"POST",
			"/items",
			strings.Repeat("[", 200) + strings.Repeat("]", 200),
			"400 text/plain; charset=utf-8 node parse (edge web:request_post -> parse:request): the message is nested",
		},
		{"POST", "/items", strings.Repeat("x", 1001), "413 text/plain; charset=utf-8 node web: the body is larger"},
		{"POST", "/header", "a\r\nSet-Cookie: b", "line break"},
		{"GET", "/quiet", "", "204"},
		{"PUT", "/items", "", "405"},
		{"GET", "/other", "", "404"},
	} {
		flowtest.Contains(t, call(t, c[0], url+c[1], c[2]), c[3])
	}
}

type impatient struct {
	*httptest.ResponseRecorder
	deadline time.Time
}

func (i *impatient) SetWriteDeadline(at time.Time) error { i.deadline = at; return nil }

func TestALargeResponseHasADeadline(t *testing.T) {
	_, nodes := flowtest.New(t).Run(
		`nodes: [{name: web, component: http_server}], edges: [{from: web:request, to: web:response, configuration: {body: "{{$.body}}"}}]`).Nodes(
		flowtest.Name,
	)
	response := &impatient{ResponseRecorder: httptest.NewRecorder()}
	nodes["web"].HTTP.ServeHTTP(response, httptest.NewRequest(http.MethodPost, "/", strings.NewReader(strings.Repeat("x", 1<<16))))
	if response.deadline.IsZero() || response.Body.Len() != 1<<16 {
		t.Errorf("it wrote %d bytes, with the deadline %s", response.Body.Len(), response.deadline)
	}
}

func TestHTTPClientAndSlack(t *testing.T) {
	var calls atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		body, _ := io.ReadAll(request.Body)
		switch count := calls.Add(1); {
		case request.URL.Path == "/chat.postMessage":
			fmt.Fprintf(response, `{"ok":%t,"error":"invalid_auth","ts":%s}`,
				request.Header.Get("Authorization") == "Bearer good", quote(string(body)))
		case request.URL.Path == "/missing":
			http.NotFound(response, request)
		case count == 1:
			response.WriteHeader(http.StatusBadGateway)
		default:
			fmt.Fprint(
				response,
				request.Method,
				" ",
				request.Header.Get("Content-Type"),
				" ",
				len(request.Header.Get("Idempotency-Key")),
				" ",
				string(body),
			)
		}
	}))
	defer server.Close()
	fetch := single(t, "http_client", "maxResponseBytes: 100", "request", "response", "error")
	flowtest.Contains(t, fetch(`{"method":"post","url":"`+server.URL+`","body":[1]}`), `"body":"POST application/json 49 [1]"`)
	flowtest.Contains(t, fetch(`{"url":"`+server.URL+`/missing"}`), `"code":"HTTP404","retryable":false`)
	flowtest.Contains(t, fetch(`{"url":"`+server.URL+`","body":"`+strings.Repeat("x", 100)+`"}`), "larger than maxResponseBytes")
	flowtest.Contains(t, fetch(`{"url":"file:///nothing"}`), "url must be like")
	if calls.Load() != 4 {
		t.Errorf("the server was called %d times, want 4", calls.Load())
	}
	slack := single(t, "slack_send", "apiURL: "+quote(server.URL), "request", "response")
	flowtest.Contains(t, slack(`{"slack_message":{"channelID":"C1","slackToken":"good","text":"<!channel>"}}`),
		`{\"channel\":\"C1\",\"text\":\"&lt;!channel&gt;\"}`)
	flowtest.Contains(t, slack(`{"slack_message":{"channelID":"C1","slackToken":"bad","text":"x"}}`), "invalid_auth")
}

func TestSMTP(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	var commands, email string
	done := make(chan struct{})
	go func() {
		defer close(done)
		conn, _ := listener.Accept()
		server := textproto.NewConn(conn)
		defer server.Close()
		for answer := "220 ready"; server.PrintfLine("%s", answer) == nil && answer != "221 bye"; {
			line, _ := server.ReadLine()
			commands += line + "\n"
			verb, _, _ := strings.Cut(line, " ")
			answer = map[string]string{
				"EHLO": "250-hello\r\n250 AUTH PLAIN",
				"AUTH": "235 ok",
				"MAIL": "250 ok",
				"RCPT": "250 ok",
				"DATA": "250 queued",
				"QUIT": "221 bye",
			}[verb]
			if verb == "DATA" && server.PrintfLine("354 go on") == nil {
				text, _ := server.ReadDotBytes()
				email = string(text)
			}
		}
	}()
	flowtest.Contains(
		t,
		single(t, "smtp_send", "", "request", "response")(fmt.Sprintf(
			`{"smtpSettings":{"host":"127.0.0.1","port":%d,"username":"u","password":"p"},
		"from":"ci@example.com","to":[{"name":"Team\r\nBcc: x","email":"team@example.com"}],"subject":"Done\r\nBcc: y@example.com","body":"one\n.\ntwo"}`,
			listener.Addr().(*net.TCPAddr).Port)),
		`"messageID":"<`,
	)
	<-done
	flowtest.Contains(t, commands, "AUTH PLAIN AHUAcA==", "MAIL FROM:<ci@example.com>", "RCPT TO:<team@example.com>")
	parsed, err := mail.ReadMessage(bufio.NewReader(strings.NewReader(email)))
	if err != nil || parsed.Header.Get("Bcc") != "" || !strings.HasSuffix(email, "\n\none\n.\ntwo\n") {
		t.Errorf("got %q, %v", email, err)
	}
}
