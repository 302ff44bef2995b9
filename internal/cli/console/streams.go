package console

import (
	"context"
	"io"
	"net/http"

	"github.com/coder/websocket"
	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/client/remote"
)

const (
	// tailLines is how far back the log of each container starts.
	tailLines = 500
	// maxPaste is the most that a terminal may send at once.
	maxPaste = 1 << 20
)

// binaryWriter writes to a page as binary WebSocket messages. Text messages are reserved for failures.
type binaryWriter struct {
	ctx  context.Context
	conn *websocket.Conn
}

func (b binaryWriter) Write(data []byte) (int, error) {
	return len(data), b.conn.Write(b.ctx, websocket.MessageBinary, data)
}

// logs streams what dormouse logs --follow would print. It does not wake the object.
func (c *Console) logs(request *http.Request, conn *websocket.Conn) error {
	ctx := conn.CloseRead(request.Context())
	object, err := c.object(request)
	if err != nil {
		return err
	}
	page := binaryWriter{ctx, conn}
	options := corev1.PodLogOptions{Follow: true, TailLines: new(int64(tailLines))}
	switch object := object.(type) {
	case *v1alpha1.Instance:
		log, err := c.Cluster.OpenSerial(ctx, object, v1alpha1.AccessLog, "follow")
		if err != nil {
			return err
		}
		defer log.Close()
		_, err = io.Copy(page, log)
		return err
	case v1alpha1.Sleepable:
		return c.Cluster.CopyLogsOf(ctx, page, object, options)
	case *v1alpha1.RedroidTask:
		return c.Cluster.CopyLogs(ctx, page, object.Namespace, v1alpha1.LabelTask+"="+object.Name, options)
	}
	return httpError{http.StatusBadRequest, "the kind " + request.PathValue("kind") + " has no logs"}
}

// serial connects a page's terminal to a machine's serial line, and keeps the machine awake meanwhile.
func (c *Console) serial(request *http.Request, conn *websocket.Conn) error {
	ctx, stop := context.WithCancel(request.Context())
	defer stop()
	instance, err := objectAs[*v1alpha1.Instance](c, request, "has no serial line")
	if err == nil {
		err = remote.CheckNotStopped(instance)
	}
	if err != nil {
		return err
	}
	line, err := c.Cluster.OpenSerial(ctx, instance, v1alpha1.AccessConsole, "")
	if err != nil {
		return err
	}
	defer line.Close()
	release := c.Cluster.KeepAwake(ctx, instance, "console")
	defer release()
	// Use the request's context and not ctx. Cancelling a read closes the socket, and a failure may still have to be
	// sent on it.
	keys := websocket.NetConn(request.Context(), conn, websocket.MessageBinary)
	conn.SetReadLimit(maxPaste)
	go func() {
		_, _ = io.Copy(line, keys)
		stop()
	}()
	_, err = io.Copy(binaryWriter{ctx, conn}, line)
	return err
}
