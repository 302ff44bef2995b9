package module

import (
	"crypto/sha256"
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"encoding/json"
	"net/http"
	"time"

	"dormouse.dev/dormouse/internal/flow/engine"
	"dormouse.dev/dormouse/internal/flow/store"
	"dormouse.dev/dormouse/internal/flow/trace"
)

// keyHeader carries a key that is derived from the namespace's identity Secret, and so proves that the caller can read
// that Secret. Mutual TLS cannot be used, because the API server's pod proxy does not forward client certificates.
const keyHeader = "Dormouse-Flow-Key"

func accessKey(identity *tls.Config) string {
	private, _ := x509.MarshalPKCS8PrivateKey(identity.Certificates[0].PrivateKey)
	sum := sha256.Sum256(append([]byte("runs/v1/"), private...))
	return hex.EncodeToString(sum[:])
}

// runsResponse is the JSON body of every response from the runs server.
type runsResponse struct {
	Runs    []trace.Run     `json:"runs,omitempty"`
	Printed []trace.Printed `json:"printed,omitempty"`
	Retried int             `json:"retried,omitempty"`
	Error   string          `json:"error,omitempty"`
}

// runsServer returns the HTTPS server through which the CLI and the console list and retry runs.
func (r *replica) runsServer() *http.Server {
	mux := http.NewServeMux()
	key := []byte(accessKey(r.identity))
	handle := func(pattern string, serve func(*http.Request) (runsResponse, error)) {
		mux.HandleFunc(pattern, func(response http.ResponseWriter, request *http.Request) {
			if subtle.ConstantTimeCompare([]byte(request.Header.Get(keyHeader)), key) != 1 {
				http.Error(response, "this needs the namespace's key; use dormouse flow runs", http.StatusForbidden)
				return
			}
			result, err := serve(request)
			if err != nil {
				result.Error = err.Error()
			}
			response.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(response).Encode(result)
		})
	}
	onStore := func(pattern string, serve func(*http.Request, *store.Store) (runsResponse, error)) {
		handle(pattern, func(request *http.Request) (runsResponse, error) {
			open, err := r.durable.await(request.Context())
			if err != nil {
				return runsResponse{}, err
			}
			return serve(request, open)
		})
	}
	handle("GET /v1/flows/{name}/runs", func(request *http.Request) (runsResponse, error) {
		flow := request.PathValue("name")
		return runsResponse{Runs: r.recorder.Runs(flow), Printed: r.recorder.Printed(flow)}, nil
	})
	onStore("GET /v1/failed/{id}", func(request *http.Request, open *store.Store) (result runsResponse, err error) {
		result.Runs, err = open.Steps(request.Context(), request.PathValue("id"))
		return result, err
	})
	onStore("POST /v1/failed/{id}/{run}/retry", func(request *http.Request, open *store.Store) (result runsResponse, err error) {
		var run engine.RunID
		err = run.UnmarshalText([]byte(request.PathValue("run")))
		if err == nil {
			result.Retried, err = open.Retry(request.Context(), request.PathValue("id"), run)
		}
		return result, err
	})
	return &http.Server{
		Handler:           mux,
		ReadHeaderTimeout: 10 * time.Second,
		TLSConfig:         &tls.Config{MinVersion: tls.VersionTLS13, Certificates: r.identity.Certificates},
	}
}
