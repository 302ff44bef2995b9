//go:build !linux

package gateway

import (
	"context"
	"errors"

	"k8s.io/client-go/rest"
)

// Run fails: the relay is built on epoll.
func Run(context.Context, *rest.Config, Options) error {
	return errors.New("the gateway runs only on Linux")
}
