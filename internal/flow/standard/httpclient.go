package standard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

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
	Body       string   `json:"body"`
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
	request, err := http.NewRequestWithContext(ctx, strings.ToUpper(in.Method), in.URL, strings.NewReader(in.Body.Text()))
	if err != nil || request.URL.Host == "" || request.URL.Scheme != "http" && request.URL.Scheme != "https" {
		return nil, invalid(errors.New("url must be like https://host/path, and method like GET"))
	}
	if in.BearerToken != "" {
		in.Headers = append(in.Headers, header{"Authorization", "Bearer " + strings.TrimSpace(in.BearerToken)})
	} else if in.BasicAuthUser != "" {
		request.SetBasicAuth(in.BasicAuthUser, in.BasicAuthPassword)
	}
	in.addTo(request.Header)
	// Go itself repeats a POST that has this header, whatever the edge's retry policy says. It looks only for the canonical
	// spelling, and servers ignore the case.
	key := cmp.Or(request.Header.Get("Idempotency-Key"), component.IdempotencyKey(ctx))
	request.Header.Del("Idempotency-Key")
	request.Header["idempotency-key"] = []string{key}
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
	client := http.Client{Transport: transports()[s.egressSettings], Timeout: time.Duration(in.Timeout * float64(time.Second))}
	response, err := client.Do(request)
	if err != nil {
		// Report only the host, because the path or the query may contain a credential.
		if whole, ok := errors.AsType[*url.Error](err); ok {
			err = whole.Err
		}
		return received{}, unreachable(request.URL.Host, err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, s.MaxResponseBytes+1))
	switch code := response.StatusCode; {
	case code >= http.StatusBadRequest:
		err = component.Coded(
			fmt.Sprint("HTTP", code),
			fmt.Errorf("%s answered %s: %s", request.URL.Host, response.Status, health.ClipTo(string(body), 4096)),
		)
		if code >= http.StatusInternalServerError || code == http.StatusTooManyRequests || code == http.StatusRequestTimeout {
			err = component.Retryable(&component.Throttled{Err: err, Wait: retryAfter(response.Header)})
		}
	case err != nil:
		err = unreachable(request.URL.Host, err)
	case int64(len(body)) > s.MaxResponseBytes:
		err = fmt.Errorf("the response is larger than maxResponseBytes, which is %d", s.MaxResponseBytes)
	}
	return received{response.Status, response.StatusCode, listHeaders(response.Header), string(body)}, err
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
