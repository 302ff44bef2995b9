package standard_test

import (
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"dormouse.dev/dormouse/internal/flow/flowtest"
)

func compressed(coding, text string) string {
	var packed strings.Builder
	var writer io.WriteCloser
	switch coding {
	case "gzip":
		writer = gzip.NewWriter(&packed)
	case "deflate":
		writer = zlib.NewWriter(&packed)
	default:
		writer, _ = zstd.NewWriter(&packed)
	}
	_, _ = io.WriteString(writer, text)
	_ = writer.Close()
	return packed.String()
}

// bodyCase is a body as it is on the wire, and a part of what a flow or its caller then sees.
type bodyCase struct{ contentType, coding, body, want string }

func TestAResponseIsDecoded(t *testing.T) {
	fetch := single(t, "http_client", "maxResponseBytes: 1000", "request", "response")
	for _, c := range []bodyCase{
		{"text/plain; charset=ISO-8859-1", "", "caf\xe9", `"body":"café","rawBody":"caf\udce9"`},
		{`text/plain; charset="Shift_JIS"`, "gzip", compressed("gzip", "\x93\xfa\x96\x7b"), `"body":"日本"`},
		{"text/csv; charset=utf-16", "", "\xfe\xff\x00a", `"body":"a"`},
		{"text/plain; charset=Shift_JIS", "", "\x93", `"body":"\udc93","rawBody":null`},
		{"image/png; charset=binary", "", "\x89PNG", `"body":"\udc89PNG"`},
		{"text/plain", "deflate", compressed("deflate", "plain"), `"body":"plain"`},
		{"text/plain", "zstd", compressed("zstd", "plain"), `"body":"plain"`},
		{"text/plain", "gzip", compressed("gzip", strings.Repeat("x", 1001)), "larger than maxResponseBytes"},
		{"text/plain", "gzip", compressed("gzip", "plain")[:15], "not valid gzip"},
		{"text/plain", "br", "x", "none of gzip, deflate, zstd"},
	} {
		server := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, _ *http.Request) {
			response.Header().Set("Content-Type", c.contentType)
			response.Header().Set("Content-Encoding", c.coding)
			_, _ = io.WriteString(response, c.body)
		}))
		flowtest.Contains(t, fetch(`{"url":"`+server.URL+`","headers":[{"key":"Accept-Encoding","value":"*"}]}`), c.want)
		server.Close()
	}
}

func TestARequestIsDecoded(t *testing.T) {
	b := flowtest.New(t).Run(`nodes: [{name: web, component: http_server, settings: {maxBodySize: 1000}}, {name: b, component: debug}],
		edges: [{from: web:request, to: b:in, configuration: "{{$}}"}]`)
	const (
		form      = "application/x-www-form-urlencoded"
		multipart = "multipart/form-data; boundary=x"
		parts     = "--x\r\nContent-Disposition: form-data; name=a\r\n\r\n1\r\n" +
			"--x\r\nContent-Disposition: form-data; name=f; filename=a.png\r\nContent-Type: image/png\r\n\r\n\x89PNG\r\n"
	)
	for _, c := range []bodyCase{
		{"application/json", "gzip", compressed("gzip", "[1]"), `"body":"[1]","rawBody":"\u001f\udc8b`},
		{"text/plain; charset=windows-1252", "", "\x805", `"body":"€5"`},
		{form, "", "a=1+2&a=%C3%A9", `"form":{"a":["1 2","é"]}`},
		{form + "; charset=latin1", "", "a=%E9", `"form":{"a":["é"]}`},
		{form, "", "a=1&b=100%", `"body":"a=1&b=100%","rawBody":null,"form":{}`},
		{
			multipart, "", parts + "--x--\r\n",
			`"form":{"a":["1"]},"files":[{"field":"f","filename":"a.png","contentType":"image/png","content":"\udc89PNG"}]`,
		},
		{multipart, "", parts, "400 node web: the body is not a whole multipart form"},
		{"text/plain", "gzip", compressed("gzip", strings.Repeat("x", 1001)), "413 node web: the body is larger"},
		{"text/plain", "gzip", "x", "400 node web: the body is not valid gzip"},
		{"text/plain", "br", "x", "415 node web"},
	} {
		request, _ := http.NewRequest(http.MethodPost, b.URL("web"), strings.NewReader(c.body))
		request.Header.Set("Content-Type", c.contentType)
		request.Header.Set("Content-Encoding", c.coding)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		answer, _ := io.ReadAll(response.Body)
		response.Body.Close()
		flowtest.Contains(t, fmt.Sprint(response.StatusCode, " ", string(answer), b.Shown()), c.want)
	}
	flowtest.Contains(t, call(t, http.MethodGet, b.URL("web")+"?a=1;b=2", ""), "400", "the query cannot be read")
}

func TestABodyIsSentAsItsTypeSays(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		if file, header, err := request.FormFile("f"); err == nil {
			data, _ := io.ReadAll(file)
			fmt.Fprintf(response, "%s %s %x", request.FormValue("a"), header.Filename, data)
			return
		}
		body := io.Reader(request.Body)
		if request.Header.Get("Content-Encoding") == "gzip" {
			body, _ = gzip.NewReader(body)
		}
		data, _ := io.ReadAll(body)
		fmt.Fprintf(response, "%s|%x", request.PostForm.Encode(), data)
	}))
	defer server.Close()
	post := single(t, "http_client", "", "request", "response")
	for fields, want := range map[string]string{
		`"contentType":"application/x-www-form-urlencoded","body":{"a":["x y",2],"b":null}`:              `"a=x+y&a=2|"`,
		`"contentType":"multipart/form-data","body":{"a":1,"f":{"filename":"a.png","content":"\udc89"}}`: `"1 a.png 89"`,
		`"contentType":"text/plain; charset=latin1","body":"é"`:                                          `"|e9"`,
		`"contentType":"text/plain; charset=latin1","body":"日"`:                                          "use charset=utf-8",
		`"compress":true,"body":"ab"`:                                                                    `"|6162"`,
		`"body":{"a":"\udc89"}`:                                                                          "put b64encode() around it",
	} {
		flowtest.Contains(t, post(`{"method":"POST","url":"`+server.URL+`",`+fields+`}`), want)
	}

	url := flowtest.New(t).Run(`nodes: [{name: web, component: http_server}], edges: [{from: web:request, to: web:response,
		configuration: {body: é, compress: true, contentType: "text/plain; charset=latin1", headers: [{key: Content-Length, value: "2"}]}}]`,
	).URL("web")
	flowtest.Contains(t, call(t, http.MethodGet, url, ""), "200 text/plain; charset=latin1 \xe9")
}

func TestRedirects(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, request *http.Request) {
		switch request.URL.Path {
		case "/login":
			http.SetCookie(response, &http.Cookie{Name: "session", Value: "abc"})
			http.Redirect(response, request, "/home", http.StatusFound)
		case "/moved":
			http.Redirect(response, request, "/home", http.StatusMovedPermanently)
		case "/loop":
			http.Redirect(response, request, "/loop", http.StatusFound)
		default:
			fmt.Fprintf(response, "<%s>", request.Header.Get("Cookie"))
		}
	}))
	defer server.Close()
	b := flowtest.New(t).Run(`nodes: [{name: a, component: http_client}, {name: b, component: debug}],
		edges: [{from: a:response, to: b:in, configuration: "{{$.response.body}} {{$.response.cookie}}"}]`)
	for _, c := range [][3]string{
		{"POST", "/login", `"<session=abc> session=abc"`},
		{"GET", "/moved", `"<> "`},
		{"POST", "/moved", "did not take the POST; correct url"},
		{"GET", "/loop", "redirected more than 10 times"},
	} {
		_, err := b.Send(t.Context(), "a:request", `{"method":"`+c[0]+`","url":"`+server.URL+c[1]+`"}`)
		flowtest.Contains(t, fmt.Sprint(err, b.Shown()), c[2])
	}
}
