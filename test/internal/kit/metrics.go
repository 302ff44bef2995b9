//go:build linux

package kit

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/client-go/rest"
)

// Fetch makes one request, and fails unless it succeeds.
func Fetch(ctx context.Context, with *http.Client, method, url string) (string, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, nil)
	if err != nil {
		return "", err
	}
	response, err := with.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s: %s", method, url, response.Status, body)
	}
	return string(body), err
}

// Sum adds up the samples of a metric, in Prometheus' text format, whose lines contain all of labels.
func Sum(exposition, metric string, labels ...string) (sum float64) {
	for line := range strings.Lines(exposition) {
		isSample := strings.HasPrefix(line, metric+"{") || strings.HasPrefix(line, metric+" ")
		lacks := func(label string) bool { return !strings.Contains(line, label) }
		if isSample && !slices.ContainsFunc(labels, lacks) {
			value, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			sum += value
		}
	}
	return sum
}

// Writes counts requests by what they were, such as "PATCH applications/status".
type Writes map[string]int

// Total is how many requests there were of all sorts.
func (w Writes) Total() (total int) {
	for _, count := range w {
		total += count
	}
	return total
}

// WritesDuring returns the writes that the API server is asked for while action runs, refused ones and no-ops included.
func (a *Access) WritesDuring(ctx context.Context, action func() error) (Writes, error) {
	before, err := a.writes(ctx)
	if err != nil {
		return nil, err
	}
	if err := action(); err != nil {
		return nil, err
	}
	during, err := a.writes(ctx)
	for request := range during {
		during[request] -= before[request]
	}
	maps.DeleteFunc(during, func(_ string, count int) bool { return count == 0 })
	return during, err
}

var requestSample = regexp.MustCompile(`(?m)^apiserver_request_total{.*,resource="(.*?)",.*,subresource="(.*?)",verb="(.*?)",.*} (.+)$`)

// writes leaves out Leases and the record of savings, which are written by the clock, and what the API server writes for itself.
func (a *Access) writes(ctx context.Context) (Writes, error) {
	transport, err := rest.HTTPClientFor(a.Config)
	if err != nil {
		return nil, err
	}
	exposition, err := Fetch(ctx, transport, http.MethodGet, a.Config.Host+"/metrics")
	if err != nil {
		return nil, err
	}
	writes := Writes{}
	for _, sample := range requestSample.FindAllStringSubmatch(exposition, -1) {
		resource, subresource, verb := sample[1], sample[2], sample[3]
		isWrite := slices.Contains([]string{"POST", "PUT", "PATCH", "APPLY", "DELETE"}, verb)
		isRoutine := slices.Contains([]string{"leases", "ipaddresses", "servicecidrs", "savingsrecords"}, resource)
		if isWrite && !isRoutine && subresource != "token" {
			count, _ := strconv.ParseFloat(sample[4], 64)
			writes[verb+" "+path.Join(resource, subresource)] += int(count)
		}
	}
	if len(writes) == 0 {
		return nil, errors.New("the API server's metrics show no write at all, so their format must have changed")
	}
	return writes, nil
}

// Memory returns a field of a process's status, such as VmRSS, in MiB.
func Memory(pid int, field string) (float64, error) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	var kib float64
	_, rest, _ := strings.Cut(string(status), "\n"+field+":")
	_, err = fmt.Sscan(rest, &kib)
	return kib / 1024, err
}
