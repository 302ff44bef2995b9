package command

import (
	"fmt"
	"io"

	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/client-go/rest"
)

// Session has the standard streams and kubectl's flags, which all commands share.
type Session struct {
	In       io.Reader
	Out, Err io.Writer
	Flags    *genericclioptions.ConfigFlags
}

// NewSession returns a session on the given streams. Its clients have no client-side rate limit.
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

// ExitStatus is an error that makes dormouse exit with that status and print nothing more. A command returns it when
// the cause has already been printed.
type ExitStatus int

func (s ExitStatus) Error() string { return fmt.Sprintf("exit status %d", int(s)) }
