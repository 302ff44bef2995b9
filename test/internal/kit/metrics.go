//go:build linux

package kit

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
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
func Sum(exposition, metric string, labels ...string) float64 {
	return sumIf(exposition, metric, func(line string) bool {
		return !slices.ContainsFunc(labels, func(label string) bool { return !strings.Contains(line, label) })
	})
}

func sumIf(exposition, metric string, matches func(line string) bool) (sum float64) {
	for line := range strings.Lines(exposition) {
		if (strings.HasPrefix(line, metric+"{") || strings.HasPrefix(line, metric+" ")) && matches(line) {
			value, _ := strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndexByte(line, ' '):]), 64)
			sum += value
		}
	}
	return sum
}

// Writes returns how many writes the API server has been asked for, refused ones and no-ops included.
// It leaves out Leases and the record of savings, which are written by the clock, and what the API server writes for itself.
func (a *Access) Writes(ctx context.Context) (int, error) {
	transport, err := rest.HTTPClientFor(a.Config)
	if err != nil {
		return 0, err
	}
	exposition, err := Fetch(ctx, transport, http.MethodGet, a.Config.Host+"/metrics")
	return int(sumIf(exposition, "apiserver_request_total", func(line string) bool {
		has := func(label string, values ...string) bool {
			return slices.ContainsFunc(values, func(value string) bool { return strings.Contains(line, ","+label+`="`+value+`"`) })
		}
		return has("verb", "POST", "PUT", "PATCH", "APPLY", "DELETE") &&
			!has("resource", "leases", "ipaddresses", "servicecidrs", "savingsrecords") &&
			!has("subresource", "token")
	})), err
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
