package servers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"time"

	"github.com/spf13/cobra"

	"dormouse.dev/dormouse/internal/cli/command"
)

// shopPart is one part of the application in charts/shop. It is built in, so that the demo needs no registry.
type shopPart struct {
	name, listen string
	// needs are called as it starts. As with many real programs, it exits if one does not answer quickly.
	needs []string
	// retry is how long it goes on calling them before that.
	retry time.Duration
	// calls are called for each request or, if it has no port, every second.
	calls []string
	// file gets a byte for each request.
	file string
	// drain is how long it goes on serving after it is told to stop.
	drain time.Duration
	once  bool
}

func shopCommand(s *command.Session) *cobra.Command {
	var part shopPart
	cmd := &cobra.Command{Use: "shop NAME", Hidden: true, Args: command.Arguments(1, 1)}
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		part.name = args[0]
		return part.run(cmd.Context(), s.Out)
	}
	flags := cmd.Flags()
	flags.StringVar(&part.listen, "listen", "", "the address to serve HTTP on")
	flags.StringSliceVar(&part.needs, "needs", nil, "URLs that must answer as it starts")
	flags.DurationVar(&part.retry, "retry", 0, "how long to call those again")
	flags.StringSliceVar(&part.calls, "calls", nil, "URLs to call for each request")
	flags.StringVar(&part.file, "file", "", "where to count requests")
	flags.DurationVar(&part.drain, "drain", 2*time.Second, "how long to serve after SIGTERM")
	flags.BoolVar(&part.once, "once", false, "end once the needs have answered")
	return cmd
}

func (p *shopPart) run(ctx context.Context, log io.Writer) error {
	if err := p.awaitNeeds(ctx); err != nil || p.once {
		return err
	}
	if p.listen == "" {
		return p.work(ctx, log)
	}
	mux := http.NewServeMux()
	mux.HandleFunc("/healthz", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("/", p.answer)
	server := &http.Server{Addr: p.listen, Handler: mux, ReadHeaderTimeout: time.Minute}
	context.AfterFunc(ctx, func() { time.AfterFunc(p.drain, func() { _ = server.Close() }) })
	if err := server.ListenAndServe(); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}

func (p *shopPart) awaitNeeds(ctx context.Context) error {
	for started := time.Now(); ; time.Sleep(250 * time.Millisecond) {
		attempt, cancel := context.WithTimeout(ctx, 2*time.Second)
		_, err := callAll(attempt, p.needs, "/healthz")
		cancel()
		if err == nil || ctx.Err() != nil || time.Since(started) >= p.retry {
			return err
		}
	}
}

// work makes a last round of calls after it is told to stop, as a worker finishes its task.
func (p *shopPart) work(ctx context.Context, log io.Writer) error {
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-time.After(time.Second):
		}
		if _, err := callAll(context.WithoutCancel(ctx), p.calls, "/"); err != nil {
			fmt.Fprintln(log, err)
		}
	}
	return nil
}

func (p *shopPart) answer(response http.ResponseWriter, request *http.Request) {
	text, err := callAll(request.Context(), p.calls, "/")
	if err == nil && p.file != "" {
		text, err = p.count()
	}
	if err != nil {
		http.Error(response, err.Error(), http.StatusBadGateway)
		return
	}
	fmt.Fprint(response, p.name, text)
}

func (p *shopPart) count() (string, error) {
	file, err := os.OpenFile(p.file, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return "", err
	}
	defer file.Close()
	if _, err := file.WriteString("."); err != nil {
		return "", err
	}
	size, err := file.Seek(0, io.SeekCurrent)
	return fmt.Sprint(" #", size), err
}

// callAll returns the answers, each in parentheses.
func callAll(ctx context.Context, urls []string, path string) (answers string, err error) {
	for _, url := range urls {
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, url+path, nil)
		if err != nil {
			return "", err
		}
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			return "", err
		}
		body, err := io.ReadAll(response.Body)
		_ = response.Body.Close()
		if err != nil || response.StatusCode != http.StatusOK {
			return "", errors.Join(err, fmt.Errorf("%s answers %s: %s", url, response.Status, body))
		}
		answers += " (" + string(body) + ")"
	}
	return answers, nil
}
