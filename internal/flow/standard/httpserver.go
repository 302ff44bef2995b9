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
	"regexp"
	"strings"
	"time"

	"dormouse.dev/dormouse/internal/flow/component"
	"dormouse.dev/dormouse/internal/flow/value"
)

type serverSettings struct {
	Routes []struct {
		Name   string `json:"name" required:"true" description:"Its output is request_ and this name."`
		Method string `json:"method" description:"Defaults to any."`
		Path   string `json:"path" required:"true" description:"Such as /hooks/{name}, or /files/{rest...}."`
	} `json:"routes" description:"With none, every request leaves by the output request."`
	ReadTimeout  int64 `json:"readTimeout" default:"60" minimum:"1" maximum:"3600" description:"Seconds for the body to arrive."`
	WriteTimeout int64 `json:"writeTimeout" default:"60" minimum:"1" maximum:"3600" description:"Seconds for the flow to answer, and again for the caller to read that."`
	MaxBodySize  int64 `json:"maxBodySize" default:"1048576" minimum:"0" maximum:"8388608" description:"In bytes, both as it arrives and uncompressed."`
}

type serverRequest struct {
	Method        string              `json:"method"`
	RequestURI    string              `json:"requestURI"`
	Path          string              `json:"path"`
	PathParams    map[string]string   `json:"pathParams"`
	RequestParams map[string][]string `json:"requestParams"`
	Host          string              `json:"host"`
	Scheme        string              `json:"scheme"`
	RealIP        string              `json:"realIP" description:"The peer, which behind an Ingress is its controller."`
	Headers       []header            `json:"headers"`
	receivedBody
	postedForm
}

type serverResponse struct {
	content
	StatusCode int `json:"statusCode" default:"200" minimum:"200" maximum:"599"`
}

// prepare replaces the content by the very headers and bytes to send.
func (s *serverResponse) prepare() error {
	err := s.check()
	if err != nil || s.Body.IsNull() {
		return err
	}
	// Most responses are plain text or JSON, which need no conversion.
	if len(s.Headers) == 0 && s.ContentType == "" && !s.Compress {
		if s.Body.Kind() == value.String {
			return nil
		}
		return invalid(value.CheckText(s.Body))
	}
	headers := http.Header{}
	body, err := s.encode(headers)
	s.content = content{Headers: listHeaders(headers), Body: value.OfString(body)}
	return err
}

var (
	pathParameter = regexp.MustCompile(`\{(\w+)`)
	// muxDetails matches the parts of a ServeMux panic that mean nothing to the author of a flow.
	muxDetails = regexp.MustCompile(` \(registered at [^)]*\)|:\n(?s:.*)`)
)

func httpServer(n *component.Node, settings serverSettings) (err error) {
	responses := component.CodecFor[serverResponse]()
	// The response is returned as the run's reply, so it reaches the waiting request even if another replica handles
	// this message.
	component.Input(n, component.ResponsePort, func(_ context.Context, in serverResponse) (value.Value, error) {
		// Encode the body here, where a mistake in it can still fail the run.
		err := in.prepare()
		return responses.Encode(in), err
	})
	node := component.InstanceOf(n)
	node.Summarize = func(ctx context.Context, request, reply value.Value, err error) component.Trigger {
		// The query is left out, because it often carries a key.
		summary := request.Get("method").Text() + " " + request.Get("path").Text()
		answer, _ := responses.Decode(reply)
		return component.Trigger{Summary: summary, StatusCode: statusOf(ctx, node, reply, answer, err)}
	}
	if len(settings.Routes) == 0 {
		n.ServeHTTP(&route{
			serverSettings: settings,
			node:           node,
			responses:      responses,
			out:            component.Output[serverRequest](n, "request"),
		})
		return nil
	}
	mux := http.NewServeMux()
	defer func() {
		// ServeMux panics on a pattern that is invalid or conflicts with another.
		if cause := recover(); cause != nil {
			err = fmt.Errorf("routes: %s", muxDetails.ReplaceAllString(fmt.Sprint(cause), ""))
		}
	}()
	for _, spec := range settings.Routes {
		handler := &route{serverSettings: settings, node: node, responses: responses}
		handler.out, err = routePort[serverRequest](n, "request_", spec.Name)
		if err != nil {
			return err
		}
		if !strings.HasPrefix(spec.Path, "/") {
			return fmt.Errorf("routes: the path of %s must start with /", spec.Name)
		}
		for _, match := range pathParameter.FindAllStringSubmatch(spec.Path, -1) {
			handler.parameters = append(handler.parameters, match[1])
		}
		mux.Handle(strings.TrimSpace(strings.ToUpper(spec.Method)+" "+spec.Path), handler)
	}
	n.ServeHTTP(mux)
	return nil
}

type route struct {
	serverSettings
	node       *component.Instance
	responses  component.Codec[serverResponse]
	out        *component.Out[serverRequest]
	parameters []string
}

var errNoAnswer = errors.New("there was no response within writeTimeout")

// ServeHTTP starts a run for the request, and writes the run's reply as the response.
func (r *route) ServeHTTP(response http.ResponseWriter, request *http.Request) {
	message, err := r.read(response, request)
	if err != nil {
		r.refuseRequest(response, err)
		return
	}
	ctx, cancel := context.WithTimeoutCause(request.Context(), time.Duration(r.WriteTimeout)*time.Second, errNoAnswer)
	defer cancel()
	reply, err := r.out.Emit(ctx, message)
	var answer serverResponse
	if err == nil {
		answer, err = r.responses.Decode(reply)
	}
	status := statusOf(ctx, r.node, reply, answer, err)
	if err != nil {
		r.refuse(response, status, err)
		return
	}
	if reply.IsNull() {
		response.WriteHeader(status)
		return
	}
	answer.addTo(response.Header())
	response.WriteHeader(status)
	r.write(response, answer.Body.Text())
}

// statusOf returns the status code for a run's result. answer is its reply, decoded.
func statusOf(ctx context.Context, node *component.Instance, reply value.Value, answer serverResponse, err error) int {
	if err == nil {
		switch {
		case !reply.IsNull():
			return answer.StatusCode
		case node.Durable():
			return http.StatusAccepted
		}
		return http.StatusNoContent
	}
	failure, _ := errors.AsType[*component.Failure](err)
	switch code := cmp.Or(failure, &component.Failure{}).Code; {
	case errors.Is(context.Cause(ctx), errNoAnswer):
		return http.StatusGatewayTimeout
	case code == component.CodeInvalidMessage:
		return http.StatusBadRequest
	case code == component.CodeOverloaded || code == component.CodeUnavailable:
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}

// write sends the body with a deadline, so that a caller who stops reading cannot keep it in memory forever. A small
// body fits in the socket's buffer, and needs no deadline.
func (r *route) write(response http.ResponseWriter, body string) {
	const small = 4 << 10
	if len(body) > small {
		_ = http.NewResponseController(response).SetWriteDeadline(time.Now().Add(time.Duration(r.WriteTimeout) * time.Second))
	}
	_, _ = io.WriteString(response, body)
}

func (r *route) read(response http.ResponseWriter, request *http.Request) (serverRequest, error) {
	message := serverRequest{
		Method:     request.Method,
		RequestURI: request.RequestURI,
		Path:       request.URL.Path,
		Host:       request.Host,
		Scheme:     "http",
	}
	message.RealIP, _, _ = net.SplitHostPort(request.RemoteAddr)
	if request.URL.RawQuery != "" {
		var err error
		message.RequestParams, err = url.ParseQuery(request.URL.RawQuery)
		if err != nil {
			return message, fmt.Errorf("the query cannot be read: %w; percent-encode its values", err)
		}
	}
	if len(r.parameters) > 0 {
		message.PathParams = map[string]string{}
	}
	for _, name := range r.parameters {
		message.PathParams[name] = request.PathValue(name)
	}
	if request.ContentLength != 0 {
		var err error
		message.receivedBody, err = r.readBody(response, request)
		if err != nil {
			return message, err
		}
		message.postedForm, err = decodeForm(message.Body, request.Header.Get("Content-Type"))
		if err != nil {
			return message, err
		}
	}
	message.Headers = listHeaders(request.Header)
	return message, nil
}

func (r *route) readBody(response http.ResponseWriter, request *http.Request) (receivedBody, error) {
	connection := http.NewResponseController(response)
	_ = connection.SetReadDeadline(time.Now().Add(time.Duration(r.ReadTimeout) * time.Second))
	raw, err := io.ReadAll(http.MaxBytesReader(response, request.Body, r.MaxBodySize))
	if _, large := errors.AsType[*http.MaxBytesError](err); large {
		return receivedBody{}, errBodyTooLarge
	}
	if code, _ := component.Classify(err); code == component.CodeOverloaded {
		return receivedBody{}, err
	}
	if err != nil {
		return receivedBody{}, errors.New("the body did not arrive whole")
	}
	_ = connection.SetReadDeadline(time.Time{})
	return decodeBody(raw, request.Header, r.MaxBodySize)
}

// refuseRequest answers a request that could not be read, and so starts no run.
func (r *route) refuseRequest(response http.ResponseWriter, err error) {
	status := http.StatusBadRequest
	code, _ := component.Classify(err)
	switch {
	case code == component.CodeOverloaded:
		status = http.StatusServiceUnavailable
		response.Header().Set("Retry-After", "1")
	case errors.Is(err, errBodyTooLarge):
		status = http.StatusRequestEntityTooLarge
		err = fmt.Errorf("the body is larger than its maxBodySize of %d bytes", r.MaxBodySize)
	case errors.Is(err, errUnknownCoding):
		status = http.StatusUnsupportedMediaType
		response.Header().Set("Accept-Encoding", codings)
	}
	http.Error(response, fmt.Sprintf("node %s: %v", r.node.Name(), err), status)
}

// refuse writes an error response. It includes the cause only if the request is at fault, because other causes are
// meant for the flow's owner.
func (r *route) refuse(response http.ResponseWriter, status int, err error) {
	failure, _ := errors.AsType[*component.Failure](err)
	failure = cmp.Or(failure, &component.Failure{Node: r.node.Name()})
	switch status {
	case http.StatusGatewayTimeout:
		http.Error(response, fmt.Sprintf("node %s: %v", r.node.Name(), errNoAnswer), status)
	case http.StatusBadRequest:
		http.Error(response, failure.Error(), status)
	case http.StatusServiceUnavailable:
		response.Header().Set("Retry-After", "1")
		http.Error(response, "node "+failure.Node+" cannot take the request now; try again", status)
	default:
		http.Error(response, "node "+failure.Node+" failed; dormouse flow runs shows why", status)
	}
}
