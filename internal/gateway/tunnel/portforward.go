package tunnel

import (
	"fmt"
	"io"
	"net/http"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// forwardPort connects to a port of a pod as kubectl port-forward does, by way of the pod's kubelet.
func forwardPort(config *rest.Config, pod client.ObjectKey, port int32) (io.ReadWriteCloser, error) {
	server, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	upgrader, err := portforward.NewSPDYOverWebsocketDialer(
		server.JoinPath("api/v1/namespaces", pod.Namespace, "pods", pod.Name, "portforward"),
		config,
	)
	if err != nil {
		return nil, err
	}
	conn, _, err := upgrader.Dial(portforward.PortForwardProtocolV1Name)
	if err != nil {
		return nil, fmt.Errorf("forwarding to pod %s: %w", pod.Name, err)
	}
	// The kubelet connects to the pod only once it has both the error stream and the data stream.
	var stream io.ReadWriteCloser
	for _, kind := range []string{corev1.StreamTypeError, corev1.StreamTypeData} {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, strconv.Itoa(int(port)))
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		stream, err = conn.CreateStream(headers)
		if err != nil {
			_ = conn.Close()
			return nil, fmt.Errorf("forwarding to pod %s: %w", pod.Name, err)
		}
		if kind == corev1.StreamTypeError {
			go func(errors io.Reader) { _, _ = io.Copy(io.Discard, errors) }(stream)
		}
	}
	return podStream{stream, conn}, nil
}

type podStream struct {
	io.ReadWriteCloser
	conn io.Closer
}

func (s podStream) CloseWrite() error { return s.ReadWriteCloser.Close() }
func (s podStream) Close() error      { return s.conn.Close() }
