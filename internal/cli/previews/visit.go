package previews

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptrace"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"dormouse.dev/dormouse/internal/client/remote"
	"dormouse.dev/dormouse/internal/netutil/browser"
)

const (
	// proxyTime is how long an ingress controller has to learn of the preview's ready pods.
	proxyTime = 10 * time.Second
	// answerTime is how long one visit may take. A proxy refuses at once, so a longer one has reached the application.
	answerTime = 500 * time.Millisecond
	// notFoundTime is how long a 404 that looks like the ingress controller's is taken for that. An application's can look the same.
	notFoundTime = 5 * time.Second
)

// visitAll waits until the ingress controller leads each address to the preview, so that the first visitor gets no error from it.
// It returns a note for each that does not answer. That is no failure, because CI is often outside the network that people use.
// unrouted is an address under the same domain that leads nowhere.
func visitAll(ctx context.Context, urls []string, unrouted string) []string {
	ctx, cancel := context.WithTimeout(ctx, proxyTime)
	defer cancel()
	notes := make([]string, len(urls))
	var visits sync.WaitGroup
	for i, url := range urls {
		visits.Go(func() {
			if problem := visit(ctx, url, unrouted); problem != "" {
				notes[i] = url + " " + problem
			}
		})
	}
	visits.Wait()
	return slices.DeleteFunc(notes, func(note string) bool { return note == "" })
}

func visit(ctx context.Context, url, unrouted string) (problem string) {
	for started := time.Now(); ; time.Sleep(remote.PollInterval / 2) {
		got, err := head(ctx, url)
		if errors.Is(err, errSlow) {
			return ""
		}
		if err != nil {
			return cmp.Or(problem, fmt.Sprintf("cannot be reached from here: %v", errors.Unwrap(err)))
		}
		isProxys := got.status >= http.StatusBadGateway && got.status <= http.StatusGatewayTimeout
		if got.status == http.StatusNotFound && time.Since(started) < notFoundTime {
			proxys, _ := head(ctx, unrouted)
			isProxys = got == proxys
		}
		if !isProxys {
			return ""
		}
		problem = fmt.Sprintf("still answers %d; check the route's Service and port, and any NetworkPolicy", got.status)
	}
}

var errSlow = errors.New("it takes its time to answer")

// answer has the parts of a response that tell who has sent it.
type answer struct {
	status      int
	length      int64
	contentType string
}

func head(ctx context.Context, url string) (answer, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, url, nil)
	if err != nil {
		return answer{}, err
	}
	visitor := browser.Client()
	visitor.Transport.(*http.Transport).ResponseHeaderTimeout = answerTime
	// A redirect, as to a sign-in, is an answer.
	visitor.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	var wasSent atomic.Bool
	trace := &httptrace.ClientTrace{WroteRequest: func(httptrace.WroteRequestInfo) { wasSent.Store(true) }}
	response, err := visitor.Do(request.WithContext(httptrace.WithClientTrace(ctx, trace)))
	if os.IsTimeout(err) && wasSent.Load() && ctx.Err() == nil {
		return answer{}, errSlow
	}
	if err != nil {
		return answer{}, err
	}
	return answer{response.StatusCode, response.ContentLength, response.Header.Get("Content-Type")}, response.Body.Close()
}
