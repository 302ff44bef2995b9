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
	// batchEvery gathers a storm of changes into a few updates a second.
	batchEvery = 150 * time.Millisecond
	// A watch whose network has gone says nothing for a long time, so the cluster is also asked something small.
	checkEvery, checkTimeout = 5 * time.Second, 10 * time.Second
)

// live sends a page every row, and then what changes.
func (c *Console) live(request *http.Request, conn *websocket.Conn) error {
	ctx := conn.CloseRead(request.Context())
	page, leave := c.board.follow()
	defer leave()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-page.news:
		}
		if err := send(ctx, conn, c.board.take(page)); err != nil {
			return err
		}
		rest(ctx, batchEvery)
	}
}

func (c *Console) checkCluster(ctx context.Context) {
	var last link
	for ; ctx.Err() == nil; rest(ctx, checkEvery) {
		limited, cancel := context.WithTimeout(ctx, checkTimeout)
		user, err := kube.WhoAmI(limited, c.Cluster)
		cancel()
		// What was asked is of no interest, only why it failed.
		if failed, ok := errors.AsType[*url.Error](err); ok {
			err = failed.Err
		}
		if now := (link{User: user, Failure: failureOf(err)}); now != last {
			last = now
			c.board.edit(func() { c.board.link = now })
		}
	}
}
