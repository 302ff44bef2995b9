package node

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"

	"dormouse.dev/dormouse/internal/pki"
	"dormouse.dev/dormouse/internal/power/control"
)

const (
	// HealthPort is where the agent answers the kubelet's probes.
	HealthPort = 8081
	// maxQuestion is the size of the largest Watch. That is room for some ten thousand addresses.
	maxQuestion    = 1 << 20
	requestTimeout = 5 * time.Second
)

// Run answers the controller until ctx ends. namespace is Dormouse's own.
func Run(ctx context.Context, cluster *rest.Config, namespace string) error {
	api, err := corev1client.NewForConfig(cluster)
	if err != nil {
		return err
	}
	pair, err := pki.NewAuthority(pki.Subject{Name: "node-agent.dormouse.dev"})
	if err != nil {
		return err
	}
	certificate, err := pair.TLS()
	if err != nil {
		return err
	}
	agent := NewAgent()
	controller := &trustedClient{published: api.ConfigMaps(namespace), reads: rate.NewLimiter(1, 1)}
	questions := &http.Server{
		Addr:              net.JoinHostPort("", strconv.Itoa(control.Port)),
		Handler:           agent.handler(),
		ReadHeaderTimeout: requestTimeout,
		TLSConfig: &tls.Config{
			MinVersion:   tls.VersionTLS13,
			Certificates: []tls.Certificate{certificate},
			ClientAuth:   tls.RequireAnyClientCert,
			VerifyConnection: func(state tls.ConnectionState) error {
				return controller.verify(ctx, state.PeerCertificates[0].Raw)
			},
		},
	}
	health := &http.Server{
		Addr:              net.JoinHostPort("", strconv.Itoa(HealthPort)),
		Handler:           http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}),
		ReadHeaderTimeout: requestTimeout,
	}

	tasks, running := errgroup.WithContext(ctx)
	tasks.Go(func() error { return agent.Follow(running) })
	tasks.Go(func() error { return questions.ListenAndServeTLS("", "") })
	tasks.Go(health.ListenAndServe)
	<-running.Done()
	_ = questions.Close()
	_ = health.Close()
	if err := tasks.Wait(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (a *Agent) handler() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("POST "+control.WatchPath, answering(a.Watch))
	mux.Handle("POST "+control.DozePath, answering(a.Doze))
	mux.HandleFunc("POST "+control.NewsPath, func(response http.ResponseWriter, request *http.Request) {
		// The server notices that a client has gone only once its request has been read.
		_, _ = io.Copy(io.Discard, http.MaxBytesReader(response, request.Body, maxQuestion))
		_ = json.NewEncoder(response).Encode(a.dozer.awaitNews(request.Context()))
	})
	return mux
}

// answering returns a handler that reads a question as JSON, and writes its answer likewise.
func answering[Question, Answer any](answer func(Question) (Answer, error)) http.HandlerFunc {
	return func(response http.ResponseWriter, request *http.Request) {
		var question Question
		if err := json.NewDecoder(http.MaxBytesReader(response, request.Body, maxQuestion)).Decode(&question); err != nil {
			http.Error(response, err.Error(), http.StatusBadRequest)
			return
		}
		answered, err := answer(question)
		if err != nil {
			http.Error(response, err.Error(), http.StatusInternalServerError)
			return
		}
		_ = json.NewEncoder(response).Encode(answered)
	}
}

// trustedClient knows the one certificate with which a client may ask the agent anything.
type trustedClient struct {
	published corev1client.ConfigMapInterface
	// reads limits the API calls that clients with other certificates can cause.
	reads *rate.Limiter

	mu          sync.Mutex
	certificate []byte
}

// verify reads the published certificate again if presented differs, since the identity may have been replaced.
func (c *trustedClient) verify(ctx context.Context, presented []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !bytes.Equal(presented, c.certificate) && c.reads.Allow() {
		ctx, cancel := context.WithTimeout(ctx, requestTimeout)
		defer cancel()
		published, err := c.published.Get(ctx, control.CertificateConfigMap, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("reading the controller's certificate: %w", err)
		}
		if block, _ := pem.Decode([]byte(published.Data[corev1.TLSCertKey])); block != nil {
			c.certificate = block.Bytes
		}
	}
	if !bytes.Equal(presented, c.certificate) {
		return errors.New("the client is not Dormouse's controller")
	}
	return nil
}
