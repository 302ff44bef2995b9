package adbd

import (
	"context"
	"encoding/binary"
	"io"
	"os/exec"
	"strings"
	"sync"
	"time"
)

// The frames of the second shell protocol.
const (
	frameStdin, frameStdout, frameStderr, frameExit, frameCloseStdin = 0, 1, 2, 3, 4
)

// service returns what serves the stream, or nil for a name that it does not know.
func (s *stream) service(name string) func() {
	kind, command, _ := strings.Cut(name, ":")
	switch {
	case kind == "sync":
		return s.sync
	case kind == "exec" || kind == "shell":
		return func() { s.run(command, s, s, func(stdin io.WriteCloser) { _, _ = io.Copy(stdin, s) }) }
	case strings.HasPrefix(kind, "shell,v2"):
		return func() {
			var mu sync.Mutex
			status := s.run(command, framer{s, &mu, frameStdout}, framer{s, &mu, frameStderr}, s.unframe)
			_, _ = framer{s, &mu, frameExit}.Write([]byte{byte(status)})
		}
	}
	return nil
}

func (s *stream) run(command string, stdout, stderr io.Writer, feed func(stdin io.WriteCloser)) (status int) {
	ctx, kill := context.WithCancel(context.Background())
	defer kill()
	go func() {
		<-s.ended
		kill()
	}()
	cmd := exec.CommandContext(ctx, s.Shell, "-c", command)
	if command == "" {
		cmd.Args = cmd.Args[:1]
	}
	cmd.Stdout = stdout
	cmd.Stderr = stderr
	cmd.WaitDelay = time.Second
	stdin, err := cmd.StdinPipe()
	if err != nil || cmd.Start() != nil {
		return 127
	}
	go feed(stdin)
	_ = cmd.Wait()
	return cmd.ProcessState.ExitCode()
}

func (s *stream) unframe(stdin io.WriteCloser) {
	for header := make([]byte, 5); ; {
		if _, err := io.ReadFull(s, header); err != nil {
			return
		}
		to := io.Discard
		switch header[0] {
		case frameStdin:
			to = stdin
		case frameCloseStdin:
			_ = stdin.Close()
		}
		if _, err := io.CopyN(to, s, int64(binary.LittleEndian.Uint32(header[1:]))); err != nil {
			return
		}
	}
}

type framer struct {
	to   io.Writer
	mu   *sync.Mutex
	kind byte
}

func (f framer) Write(data []byte) (int, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	_, err := f.to.Write(append(binary.LittleEndian.AppendUint32([]byte{f.kind}, uint32(len(data))), data...))
	return len(data), err
}
