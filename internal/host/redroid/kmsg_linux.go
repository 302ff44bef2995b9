package redroid

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// MakeKernelLog creates the FIFO that replaces /dev/kmsg in a device's container.
func MakeKernelLog(path string) error {
	if err := unix.Mkfifo(path, 0o666); err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("making the pipe %s: %w", path, err)
	}
	// Undo the umask, because Android's services write to the FIFO as many different users.
	return os.Chmod(path, 0o666)
}

// CopyKernelLog copies what is written to the FIFO at path until ctx ends.
func CopyKernelLog(ctx context.Context, to io.Writer, path string) error {
	// Open it for writing too, so that reads see no EOF between one writer and the next.
	pipe, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer pipe.Close()
	context.AfterFunc(ctx, func() { _ = pipe.Close() })
	_, err = io.Copy(to, struct{ io.Reader }{pipe})
	if ctx.Err() != nil {
		return nil
	}
	return err
}
