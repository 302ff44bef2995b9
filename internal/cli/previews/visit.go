package previews

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"sync"
	"time"

	"dormouse.dev/dormouse/internal/client/remote"
	"dormouse.dev/dormouse/internal/netutil/browser"
)

const (
	// proxyTime is how long an ingress controller has to learn of the preview's ready pods.
	proxyTime = 10 * time.Second
	// firstPatience is how long the first visit may take. It hangs if the application calls a Service that kube-proxy has yet to
	// learn of, so it is soon given up for another, which gets twice as long.
	firstPatience = 500 * time.Millisecond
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
	patience := firstPatience
	for started := time.Now(); ; time.Sleep(remote.PollInterval / 2) {
		got, err := head(ctx, url, patience)
		if os.IsTimeout(err) && ctx.Err() == nil {
			patience *= 2
			continue
		}
		if err != nil {
			return cmp.Or(problem, fmt.Sprintf("does not answer from here: %v", errors.Unwrap(err)))
		}
		isProxys := got.status >= http.StatusBadGateway && got.status <= http.StatusGatewayTimeout
		if got.status == http.StatusNotFound && time.Since(started) < notFoundTime {
			proxys, err := head(ctx, unrouted, notFoundTime)
			isProxys = err != nil || got == proxys
		}
		if !isProxys {
			return ""
		}
		problem = fmt.Sprintf("still answers %d; check the route's Service and port, and any NetworkPolicy", got.status)
	}
}

// answer has the parts of a response that tell who has sent it.
type answer struct {
	status      int
	length      int64
	contentType string
}

func head(ctx context.Context, url string, patience time.Duration) (answer, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, url, nil)
	if err != nil {
		return answer{}, err
	}
	visitor := browser.Client()
	visitor.Timeout = patience
	// A redirect, as to a sign-in, is an answer.
	visitor.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	response, err := visitor.Do(request)
	if err != nil {
		return answer{}, err
	}
	return answer{response.StatusCode, response.ContentLength, response.Header.Get("Content-Type")}, response.Body.Close()
}
