package standard

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"golang.org/x/net/publicsuffix"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/netutil/egress"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// egressSettings controls which addresses a node may connect to.
type egressSettings struct {
	AllowLinkLocal bool `json:"allowLinkLocal" description:"Allows link-local addresses, where clouds serve their machines' credentials."`
}

// refuseLinkLocal is egress.Control, with an error that names the setting that lifts the restriction.
func refuseLinkLocal(network, address string, conn syscall.RawConn) error {
	if err := egress.Control(network, address, conn); err != nil {
		return fmt.Errorf("%w; set allowLinkLocal if you mean it", err)
	}
	return nil
}

func (r egressSettings) dialer() *net.Dialer {
	if r.AllowLinkLocal {
		return &net.Dialer{}
	}
	return &net.Dialer{Control: refuseLinkLocal}
}

// transports has one shared transport for each value of egressSettings. They use no HTTP proxy, because a proxy would
// connect to the target without the link-local check.
var transports = sync.OnceValue(func() map[egressSettings]*http.Transport {
	made := map[egressSettings]*http.Transport{}
	for _, r := range []egressSettings{{false}, {true}} {
		made[r] = &http.Transport{
			DialContext:         r.dialer().DialContext,
			ForceAttemptHTTP2:   true,
			MaxIdleConns:        256,
			MaxIdleConnsPerHost: 64,
			IdleConnTimeout:     time.Minute,
		}
	}
	return made
})

type clientSettings struct {
	egressSettings
	MaxResponseBytes int64 `json:"maxResponseBytes" default:"4194304" minimum:"0" maximum:"8388608"`
}

type clientRequest struct {
	withContext
	content
	Method            string  `json:"method" default:"GET"`
	URL               string  `json:"url" required:"true" description:"Put urlencode() around what comes from a message."`
	Timeout           float64 `json:"timeout" default:"10" minimum:"0.01" maximum:"3600" description:"In seconds."`
	BearerToken       string  `json:"bearerToken"`
	BasicAuthUser     string  `json:"basicAuthUser"`
	BasicAuthPassword string  `json:"basicAuthPassword"`
}

type received struct {
	Status     string   `json:"status"`
	StatusCode int      `json:"statusCode"`
	Headers    []header `json:"headers"`
	receivedBody
	Cookie string `json:"cookie" description:"The cookies that the server set, also in redirects, as the value of a Cookie header."`
}

type clientResponse struct {
	withContext
	Response received `json:"response"`
}

func httpClient(n *component.Node, settings clientSettings) error {
	transform(n, "request", "response", func(ctx context.Context, in clientRequest) (clientResponse, error) {
		response, err := settings.do(ctx, in)
		return clientResponse{in.withContext, response}, err
	})
	return nil
}

func (in *clientRequest) build(ctx context.Context) (*http.Request, error) {
	if in.BearerToken != "" {
		in.Headers = append(in.Headers, header{"Authorization", "Bearer " + strings.TrimSpace(in.BearerToken)})
	}
	headers := http.Header{}
	body, err := in.encode(headers)
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, strings.ToUpper(in.Method), in.URL, strings.NewReader(body))
	if err != nil || request.URL.Host == "" || request.URL.Scheme != "http" && request.URL.Scheme != "https" {
		return nil, invalid(errors.New("url must be like https://host/path, and method like GET"))
	}
	request.Header = headers
	if in.BearerToken == "" && in.BasicAuthUser != "" {
		request.SetBasicAuth(in.BasicAuthUser, in.BasicAuthPassword)
	}
	if headers.Get("Idempotency-Key") == "" {
		headers.Set("Idempotency-Key", component.IdempotencyKey(ctx))
	}
	// Go itself repeats a POST that has one of these headers, whatever the edge's retry policy says. It looks only for the
	// canonical spelling, and servers ignore the case.
	for _, name := range []string{"Idempotency-Key", "X-Idempotency-Key"} {
		if keys := headers[name]; keys != nil {
			delete(headers, name)
			headers[strings.ToLower(name)] = keys
		}
	}
	if host := request.Header.Get("Host"); host != "" {
		request.Host = host
	}
	return request, in.check()
}

func (s clientSettings) do(ctx context.Context, in clientRequest) (received, error) {
	request, err := in.build(ctx)
	if err != nil {
		return received{}, err
	}
	// Cookies last for one call and its redirects, so that one run never gets another's session.
	jar, err := cookiejar.New(&cookiejar.Options{PublicSuffixList: publicsuffix.List})
	if err != nil {
		return received{}, err
	}
	client := http.Client{
		Transport:     transports()[s.egressSettings],
		Timeout:       time.Duration(in.Timeout * float64(time.Second)),
		Jar:           jar,
		CheckRedirect: checkRedirect,
	}
	response, err := client.Do(request)
	if err != nil {
		// Report only the host, because the path or the query may contain a credential.
		if whole, ok := errors.AsType[*url.Error](err); ok {
			err = whole.Err
		}
		if code, _ := component.Classify(err); code != "" {
			return received{}, err
		}
		return received{}, unreachable(request.URL.Host, err)
	}
	defer response.Body.Close()
	body, err := s.readBody(response)
	if response.StatusCode >= http.StatusBadRequest {
		return received{}, refusal(request.URL.Host, response, body.Body)
	}
	var cookies []string
	for _, cookie := range jar.Cookies(response.Request.URL) {
		cookies = append(cookies, cookie.String())
	}
	return received{response.Status, response.StatusCode, listHeaders(response.Header), body, strings.Join(cookies, "; ")}, err
}

// checkRedirect refuses a loop, and a move that would turn a request with a body into a GET without one. After a 302 or
// a 303 that is meant: the server has taken the body, and points to the result.
func checkRedirect(next *http.Request, earlier []*http.Request) error {
	const maxRedirects = 10
	last := earlier[len(earlier)-1]
	if next.Response.StatusCode == http.StatusMovedPermanently && next.Method != last.Method {
		return component.Coded("HTTP301", fmt.Errorf("%s answered that the url has moved to %s://%s, and did not take the %s; correct url",
			last.URL.Host, next.URL.Scheme, next.URL.Host, last.Method))
	}
	if len(earlier) > maxRedirects {
		return component.Coded("TooManyRedirects", fmt.Errorf("%s redirected more than %d times; check url", last.URL.Host, maxRedirects))
	}
	return nil
}

// readBody reads and decodes a response's body. With an error, it returns what has arrived, to quote from.
func (s clientSettings) readBody(response *http.Response) (receivedBody, error) {
	tooLarge := fmt.Errorf("the response is larger than maxResponseBytes, which is %d", s.MaxResponseBytes)
	raw, err := io.ReadAll(io.LimitReader(response.Body, s.MaxResponseBytes+1))
	if err != nil {
		return receivedBody{Body: string(raw)}, unreachable(response.Request.URL.Host, err)
	}
	if int64(len(raw)) > s.MaxResponseBytes {
		return receivedBody{Body: string(raw)}, tooLarge
	}
	body, err := decodeBody(raw, response.Header, s.MaxResponseBytes)
	switch {
	case errors.Is(err, errBodyTooLarge):
		return body, tooLarge
	case errors.Is(err, errUnknownCoding):
		return body, fmt.Errorf("%w; ask only for those in the header Accept-Encoding", err)
	}
	return body, err
}

// refusal returns the error for a status of 400 or more.
func refusal(host string, response *http.Response, body string) error {
	code := response.StatusCode
	err := component.Coded(fmt.Sprint("HTTP", code), fmt.Errorf("%s answered %s: %s", host, response.Status, health.ClipTo(body, 4096)))
	if code >= http.StatusInternalServerError || code == http.StatusTooManyRequests || code == http.StatusRequestTimeout {
		return component.Retryable(&component.Throttled{Err: err, Wait: retryAfter(response.Header)})
	}
	return err
}

// retryAfter returns how long a response asks its client to wait, or zero.
func retryAfter(headers http.Header) time.Duration {
	value := headers.Get("Retry-After")
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if when, err := http.ParseTime(value); err == nil {
		return time.Until(when)
	}
	return 0
}

func unreachable(host string, err error) error {
	err = fmt.Errorf("reaching %s: %w", host, err)
	if errors.Is(err, egress.ErrForbidden) {
		return component.Coded("Refused", err)
	}
	return component.Retryable(component.Coded("Unreachable", err))
}
