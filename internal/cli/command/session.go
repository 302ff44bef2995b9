package command

import (
	"fmt"
	"io"

	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"
)

// Session is what the commands of one run share.
type Session struct {
	In       io.Reader
	Out, Err io.Writer
	Flags    *genericclioptions.ConfigFlags
}

func NewSession(in io.Reader, out, err io.Writer) *Session {
	return &Session{
		In:  in,
		Out: out,
		Err: err,
		Flags: genericclioptions.NewConfigFlags(true).WithWrapConfigFn(func(config *rest.Config) *rest.Config {
			config.QPS = -1
			return config
		}),
	}
}

// ExitStatus ends the program with that status. Whatever there was to say has been said.
type ExitStatus int

func (s ExitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }
