package console

import (
	"context"
	"io"
	"net/http"
	"slices"

	"github.com/coder/websocket"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/client/remote"
	"dormouse.dev/dormouse/internal/reconcile/children"
	"dormouse.dev/dormouse/internal/reconcile/kinds"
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
func (c *caller) logs(request *http.Request, conn *websocket.Conn) error {
	object, err := c.object(request)
	if err != nil {
		return err
	}
	open := conn.CloseRead(request.Context())
	ctx, stop := c.whileAllowed(open, "logs", object)
	defer stop()
	return causeOr(ctx, c.copyLogs(ctx, binaryWriter{open, conn}, object, request.FormValue("container")))
}

func (c *caller) copyLogs(ctx context.Context, page io.Writer, object v1alpha1.Object, container string) error {
	options := corev1.PodLogOptions{Follow: true, TailLines: new(int64(tailLines)), Container: container}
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
		return c.Cluster.CopyLogs(ctx, page, object.Namespace, podSelectorOf(object), options)
	}
	return httpError{http.StatusBadRequest, "the kind " + children.KindOf(object) + " has no logs"}
}

// podSelectorOf returns "" for an object that has no pods of its own.
func podSelectorOf(object v1alpha1.Object) string {
	if _, isTask := object.(*v1alpha1.RedroidTask); isTask {
		return v1alpha1.LabelTask + "=" + object.GetName()
	}
	if backend := kinds.Of(object).Backend; backend != nil && backend.PodSelector != nil {
		return backend.PodSelector(object)
	}
	return ""
}

// containers returns the names of those whose logs can be chosen.
func (c *caller) containers(request *http.Request) ([]string, error) {
	names := []string{}
	object, err := c.object(request)
	if err != nil || podSelectorOf(object) == "" {
		return names, err
	}
	var list corev1.PodList
	selected := &client.ListOptions{Namespace: object.GetNamespace(), Raw: &metav1.ListOptions{LabelSelector: podSelectorOf(object)}}
	err = c.Cluster.List(request.Context(), &list, selected)
	for _, pod := range list.Items {
		for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
			if !slices.Contains(names, container.Name) {
				names = append(names, container.Name)
			}
		}
	}
	return names, err
}

// serial connects a page's terminal to a machine's serial line, and keeps the machine awake meanwhile.
func (c *caller) serial(request *http.Request, conn *websocket.Conn) error {
	instance, err := objectAs[*v1alpha1.Instance](c, request, "has no serial line")
	if err == nil {
		err = remote.CheckNotStopped(instance)
	}
	if err != nil {
		return err
	}
	ctx, stop := c.whileAllowed(request.Context(), "terminal", instance)
	defer stop()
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
	return causeOr(ctx, err)
}
