package machines

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	corev1 "k8s.io/api/core/v1"

	"dormouse.dev/dormouse/api/v1alpha1"
	"dormouse.dev/dormouse/internal/cli/command"
	"dormouse.dev/dormouse/internal/client/remote"
	"dormouse.dev/dormouse/internal/power"
)

// escapeKey is Ctrl-].
const escapeKey = 0x1d

// PrintSerial prints what a guest has written to its serial line, which is kept while it sleeps.
func PrintSerial(
	ctx context.Context,
	s *command.Session,
	c *command.Cluster,
	instance *v1alpha1.Instance,
	options corev1.PodLogOptions,
) error {
	if options.Previous ||
		options.Timestamps ||
		options.Container != "" ||
		options.SinceSeconds != nil ||
		options.Follow && options.TailLines != nil {
		return fmt.Errorf("%s has one serial log, with no times; it takes either --follow or --tail", power.NameOf(instance))
	}
	query := ""
	if options.Follow {
		query = "follow"
	}
	log, err := c.OpenSerial(ctx, instance, v1alpha1.AccessLog, query)
	if err != nil {
		return err
	}
	defer log.Close()
	if options.TailLines == nil {
		if _, err := io.Copy(s.Out, log); ctx.Err() == nil {
			return err
		}
		return nil
	}
	text, err := io.ReadAll(log)
	lines := slices.Collect(bytes.Lines(text))
	_, _ = s.Out.Write(bytes.Join(lines[max(0, int64(len(lines))-*options.TailLines):], nil))
	return err
}

func serialCommand(s *command.Session) *cobra.Command {
	cmd := &cobra.Command{Use: "console NAME", Short: "Attach to a machine's serial line, and keep it awake meanwhile; Ctrl-] leaves"}
	return command.WithKind(s, cmd, 1, 1, func(ctx context.Context, c *command.Cluster, instance *v1alpha1.Instance, _ []string) error {
		if err := remote.CheckNotStopped(instance); err != nil {
			return err
		}
		line, err := c.OpenSerial(ctx, instance, v1alpha1.AccessConsole, "")
		if err != nil {
			return err
		}
		defer line.Close()
		release := c.KeepAwake(ctx, instance, "console")
		defer release()
		if keyboard, ok := s.In.(*os.File); ok && term.IsTerminal(int(keyboard.Fd())) {
			fmt.Fprintf(s.Err, "attached to %s; press Enter for a prompt, and Ctrl-] to leave\n", power.NameOf(instance))
			before, err := term.MakeRaw(int(keyboard.Fd()))
			if err != nil {
				return err
			}
			defer term.Restore(int(keyboard.Fd()), before) //nolint:errcheck // There is nothing else to try.
		}
		ended := make(chan error, 2)
		go func() { ended <- sendKeys(line, s.In) }()
		go func() {
			_, err := io.Copy(s.Out, line)
			ended <- err
		}()
		if err := <-ended; ctx.Err() == nil {
			return err
		}
		return nil
	})
}

// sendKeys returns at the escape key, or at the end of the input.
func sendKeys(to io.Writer, from io.Reader) error {
	typed := make([]byte, 4096)
	for {
		count, readErr := from.Read(typed)
		keys, _, escaped := bytes.Cut(typed[:count], []byte{escapeKey})
		if _, err := to.Write(keys); err != nil || escaped || readErr != nil {
			return err
		}
	}
}
