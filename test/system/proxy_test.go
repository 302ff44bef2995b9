//go:build linux

package system

import (
	"bytes"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"regexp"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/rest"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"dormouse.dev/dormouse/test/internal/kit"
)

// fault fails every write of one sort, such as "update applications/web/status", throughout a scenario.
// It does not pick one by its number, because how often a status is written depends on timing.
type fault struct {
	write string
	// afterwards lets the API server carry the write out first, so that only the answer is lost.
	afterwards bool
}

func (f fault) String() string {
	if f.afterwards {
		return f.write + ", failed after it took effect"
	}
	return f.write + ", failed before it took effect"
}

// trial is one run of a scenario, in a namespace of its own.
type trial struct {
	namespace string
	fault     fault

	mu sync.Mutex
	// writes has every sort of write that was asked for, and failures counts those that were failed.
	writes   sets.Set[string]
	failures int
	// failedBody is the body of the fault's last write if that was failed, and otherwise nil.
	failedBody *string
}

func (t *trial) failed() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.failures
}

// strikes records a write, and reports whether to fail it. It lets a retry through, so that the scenario can go on.
func (t *trial) strikes(write, body string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.writes.Insert(write)
	if write != t.fault.write {
		return false
	}
	// After a write that took no effect, the next is its retry. After one that took effect, only the same body is.
	isRetry := t.failedBody != nil && (!t.fault.afterwards || *t.failedBody == body)
	if isRetry {
		t.failedBody = nil
		return false
	}
	t.failedBody = &body
	t.failures++
	return true
}

var (
	trialName = regexp.MustCompile(`trial-\d+`)
	requests  = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}
)

// faultProxy stands between Dormouse's servers and the API server. They keep their own credentials.
type faultProxy struct {
	forward http.Handler
	// trials are by their namespaces, and by the names of their PortClaims, which are in Dormouse's.
	trials sync.Map
}

func startFaultProxy(plane *kit.Plane) (*faultProxy, error) {
	target, err := url.Parse(plane.Config.Host)
	if err != nil {
		return nil, err
	}
	forward := httputil.NewSingleHostReverseProxy(target)
	forward.FlushInterval = -1
	forward.ErrorLog = log.New(io.Discard, "", 0)
	forward.Transport, err = rest.TransportFor(rest.AnonymousClientConfig(plane.Config))
	if err != nil {
		return nil, err
	}
	p := &faultProxy{forward: forward}
	server := httptest.NewUnstartedServer(p)
	server.EnableHTTP2 = true
	server.Config.ErrorLog = forward.ErrorLog
	server.StartTLS()
	plane.Via = &clientcmdapi.Cluster{
		Server:                   server.URL,
		CertificateAuthorityData: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}),
	}
	return p, nil
}

func (p *faultProxy) ServeHTTP(response http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	r.Body = io.NopCloser(bytes.NewReader(body))
	running, write := p.attribute(r, body)
	if running == nil || !running.strikes(write, string(body)) {
		p.forward.ServeHTTP(response, r)
		return
	}
	if running.fault.afterwards {
		p.forward.ServeHTTP(httptest.NewRecorder(), r)
	}
	status := apierrors.NewServiceUnavailable("a test has failed this write").Status()
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	response.Header().Set("Content-Type", "application/json")
	response.WriteHeader(http.StatusServiceUnavailable)
	_ = json.NewEncoder(response).Encode(status)
}

// attribute returns the trial that r is a write of, or nil. Events and Leases are no reconciler's writes.
func (p *faultProxy) attribute(r *http.Request, body []byte) (_ *trial, what string) {
	info, err := requests.NewRequestInfo(r)
	if err != nil || r.Method == http.MethodGet || info.Resource == "events" || info.Resource == "leases" {
		return nil, ""
	}
	key := trialName.FindString(r.URL.Path)
	name := trialName.ReplaceAllString(info.Name, "NAMESPACE")
	if info.Resource == "portclaims" {
		key, name = info.Name, ""
		var claim metav1.PartialObjectMetadata
		owner, known := p.trials.Load(string(trialName.Find(body)))
		if known && r.Method == http.MethodPost && json.Unmarshal(body, &claim) == nil {
			key = claim.Name
			p.trials.Store(key, owner)
		}
	}
	found, _ := p.trials.Load(key)
	running, _ := found.(*trial)
	what = fmt.Sprintf("%s %s/%s", info.Verb, info.Resource, name)
	if info.Subresource != "" {
		what += "/" + info.Subresource
	}
	if r.URL.Query().Has("dryRun") {
		what += " as a dry run"
	}
	return running, what
}
