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

// MakeKernelLog makes the pipe that stands in for /dev/kmsg.
func MakeKernelLog(path string) error {
	if err := unix.Mkfifo(path, 0o666); err != nil && !errors.Is(err, fs.ErrExist) {
		return fmt.Errorf("making the pipe %s: %w", path, err)
	}
	// Android's services write to it under many users, and the umask has had its say.
	return os.Chmod(path, 0o666)
}

// CopyKernelLog copies that pipe until ctx ends.
func CopyKernelLog(ctx context.Context, to io.Writer, path string) error {
	// Being a writer too, it sees no end of file between one writer and the next.
	pipe, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	defer pipe.Close()
	context.AfterFunc(ctx, func() { _ = pipe.Close() })
	if _, err := io.Copy(to, struct{ io.Reader }{pipe}); ctx.Err() == nil {
		return err
	}
	return nil
}
