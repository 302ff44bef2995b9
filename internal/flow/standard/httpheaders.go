package standard

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/net/http/httpguts"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/value"
)

type header struct {
	Key   string `json:"key" required:"true"`
	Value string `json:"value"`
}

func listHeaders(from http.Header) []header {
	list := make([]header, 0, len(from))
	for key, values := range from {
		for _, text := range values {
			list = append(list, header{key, text})
		}
	}
	slices.SortStableFunc(list, func(a, b header) int { return strings.Compare(a.Key, b.Key) })
	return list
}

// content is a body with its headers, of a request or a response.
type content struct {
	Headers     []header    `json:"headers"`
	ContentType string      `json:"contentType" description:"Defaults to plain text for a string, and otherwise to JSON."`
	Body        value.Value `json:"body" description:"A string is sent as it is. An object is a form if the content type says so. Anything else is JSON."`
	Compress    bool        `json:"compress" description:"Sends the body with gzip."`
}

func (c *content) check() error {
	if !httpguts.ValidHeaderFieldValue(c.ContentType) {
		return invalid(errors.New("contentType has a line break, or another character that headers cannot hold"))
	}
	for _, h := range c.Headers {
		if !httpguts.ValidHeaderFieldName(h.Key) || !httpguts.ValidHeaderFieldValue(h.Value) {
			return invalid(fmt.Errorf("the header %.40q has a line break, or another character that headers cannot hold", h.Key))
		}
	}
	return nil
}

func (c *content) addTo(headers http.Header) {
	for _, h := range c.Headers {
		headers.Add(h.Key, h.Value)
	}
	switch {
	case c.ContentType != "":
		headers["Content-Type"] = []string{c.ContentType}
	case c.Body.IsNull() || headers["Content-Type"] != nil:
	case c.Body.Kind() == value.String:
		// Without this, net/http would sniff the type, and could serve text from a caller as HTML.
		headers["Content-Type"] = []string{"text/plain; charset=utf-8"}
	default:
		headers["Content-Type"] = []string{"application/json"}
	}
}

type withHeaders struct {
	withContext
	Headers []header `json:"headers" required:"true"`
}

type credentials struct {
	withContext
	Found    bool   `json:"found"`
	User     string `json:"user"`
	Password string `json:"password"`
}

func authHeaderParser(n *component.Node, _ none) error {
	transform(n, "in", "out", func(_ context.Context, in withHeaders) (credentials, error) {
		request := http.Request{Header: http.Header{}}
		(&content{Headers: in.Headers}).addTo(request.Header)
		user, password, found := request.BasicAuth()
		return credentials{in.withContext, found, user, password}, nil
	})
	return nil
}
