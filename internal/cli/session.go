package cli

import (
	"fmt"
	"io"

	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"
)

// session is what the commands of one run share.
type session struct {
	in       io.Reader
	out, err io.Writer
	flags    *genericclioptions.ConfigFlags
}

func newSession(in io.Reader, out, err io.Writer) *session {
	return &session{in: in, out: out, err: err, flags: genericclioptions.NewConfigFlags(true).WithWrapConfigFn(func(config *rest.Config) *rest.Config {
		config.QPS = -1
		return config
	})}
}

// exitStatus ends the program with that status. Whatever there was to say has been said.
type exitStatus int

func (s exitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }
