package console

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"time"

	"github.com/coder/websocket"

	"dormouse.dev/dormouse/internal/reconcile/kube"
)

const (
	// batchEvery limits a page to a few updates a second, however many objects change.
	batchEvery = 150 * time.Millisecond
	// A watch can take a long time to notice that the network is down, so the cluster is also polled with a cheap
	// request.
	checkEvery   = 5 * time.Second
	checkTimeout = 10 * time.Second
)

// live sends a page every row, and then streams the changes.
func (c *Console) live(request *http.Request, conn *websocket.Conn) error {
	ctx := conn.CloseRead(request.Context())
	page, leave := c.board.follow()
	defer leave()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-page.notify:
		}
		if err := send(ctx, conn, c.board.take(page)); err != nil {
			return err
		}
		pause(ctx, batchEvery)
	}
}

func (c *Console) checkCluster(ctx context.Context) {
	var last connectivity
	for ctx.Err() == nil {
		limited, cancel := context.WithTimeout(ctx, checkTimeout)
		user, err := kube.WhoAmI(limited, c.Cluster)
		cancel()
		// Drop the method and URL from the error, because only the cause matters to the user.
		if failed, ok := errors.AsType[*url.Error](err); ok {
			err = failed.Err
		}
		if now := (connectivity{User: user, Failure: failureOf(err)}); now != last {
			last = now
			c.board.edit(func() { c.board.connectivity = now })
		}
		pause(ctx, checkEvery)
	}
}
