package console

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"

	"github.com/coder/websocket"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"

	"dormouse.dev/dormouse/internal/cli/console/signin"
	"dormouse.dev/dormouse/internal/reconcile/health"
)

// maxBody limits a request's body. It is larger than the largest object that Kubernetes stores.
const maxBody = 2 << 20

// httpError is an error that the console itself raises, with its HTTP status.
type httpError struct {
	status  int
	message string
}

func (e httpError) Error() string { return e.message }

// failure is an error as it is sent to a page, which chooses what to show by the status.
type failure struct {
	Status  int    `json:"status"`
	Message string `json:"message"`
	// SignIn is set if signing in would help.
	SignIn bool `json:"signIn,omitempty"`
}

// failureOf converts err for a page. It returns nil if err is nil.
func failureOf(err error) *failure {
	if own, ok := errors.AsType[httpError](err); ok {
		return &failure{Status: own.status, Message: err.Error()}
	}
	if _, ok := errors.AsType[*health.Problem](err); ok {
		return &failure{Status: http.StatusUnprocessableEntity, Message: err.Error()}
	}
	var status apierrors.APIStatus
	switch {
	case err == nil:
		return nil
	case errors.Is(err, signin.ErrSignedOut):
		return &failure{Status: http.StatusUnauthorized, Message: err.Error(), SignIn: true}
	case apierrors.IsUnauthorized(err):
		// Do not pass the 401 on: to the page it would mean that the console's own token is wrong.
		return &failure{Status: http.StatusBadGateway, Message: "the cluster no longer accepts your credentials; sign in to it again, and restart dormouse console"}
	case meta.IsNoMatchError(err):
		return &failure{Status: http.StatusNotImplemented, Message: "this cluster does not have that part of Dormouse; run: dormouse install"}
	case errors.As(err, &status) && status.Status().Code >= http.StatusBadRequest:
		return &failure{Status: int(status.Status().Code), Message: err.Error()}
	}
	return &failure{Status: http.StatusBadGateway, Message: err.Error()}
}

func writeJSON(response http.ResponseWriter, status int, body any) {
	response.Header().Set("Content-Type", "application/json")
	response.WriteHeader(status)
	_ = json.NewEncoder(response).Encode(body)
}

func writeError(response http.ResponseWriter, err error) {
	failed := failureOf(err)
	writeJSON(response, failed.Status, failed)
}

// jsonHandler returns a handler that sends the result of serve as JSON.
func jsonHandler[Reply any](serve func(*caller, *http.Request) (Reply, error)) http.HandlerFunc {
	return func(response http.ResponseWriter, request *http.Request) {
		if reply, err := serve(callerOf(request), request); err != nil {
			writeError(response, err)
		} else {
			writeJSON(response, http.StatusOK, reply)
		}
	}
}

// jsonBodyHandler is like jsonHandler, but first decodes the request's JSON body. It rejects unknown fields, so that none is
// dropped silently.
func jsonBodyHandler[Body, Reply any](serve func(*caller, *http.Request, Body) (Reply, error)) http.HandlerFunc {
	return jsonHandler(func(c *caller, request *http.Request) (none Reply, _ error) {
		var body Body
		decoder := json.NewDecoder(http.MaxBytesReader(nil, request.Body, maxBody))
		decoder.DisallowUnknownFields()
		err := decoder.Decode(&body)
		if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
			return none, httpError{
				http.StatusRequestEntityTooLarge,
				fmt.Sprintf("this is more than the %d MiB that a request may have; shorten it", maxBody>>20),
			}
		} else if err != nil {
			return none, httpError{http.StatusBadRequest, "this could not be read: " + err.Error()}
		}
		return serve(c, request, body)
	})
}

func download(contentType string, produce func(*caller, *http.Request) ([]byte, error)) http.HandlerFunc {
	return func(response http.ResponseWriter, request *http.Request) {
		content, err := produce(callerOf(request), request)
		if err != nil {
			writeError(response, err)
			return
		}
		response.Header().Set("Content-Type", contentType)
		_, _ = response.Write(content)
	}
}

// socket returns a handler that serves a stream over a WebSocket. Browsers allow only six HTTP connections to a host
// across all tabs, and WebSockets do not count towards that limit. An error is sent as a final {"failure": ...}
// message, because a page cannot read the response to a refused upgrade.
func socket(serve func(*caller, *http.Request, *websocket.Conn) error) http.HandlerFunc {
	return func(response http.ResponseWriter, request *http.Request) {
		conn, err := websocket.Accept(response, request, &websocket.AcceptOptions{Subprotocols: []string{socketProtocol}})
		if err != nil {
			return
		}
		defer conn.CloseNow() //nolint:errcheck // It is closed either way.
		if err := serve(callerOf(request), request, conn); err != nil {
			_ = send(request.Context(), conn, map[string]*failure{"failure": failureOf(err)})
		}
		if request.Context().Err() == nil {
			_ = conn.Close(websocket.StatusNormalClosure, "")
		}
	}
}

func send(ctx context.Context, conn *websocket.Conn, message any) error {
	text, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return conn.Write(ctx, websocket.MessageText, text)
}
