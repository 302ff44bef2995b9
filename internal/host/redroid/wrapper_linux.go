package redroid

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"

	"golang.org/x/sys/unix"
)

// WrapInit becomes Android's init, with args as its arguments. It returns only if that fails.
func WrapInit(args []string) error {
	// The guard traces one thread, which must be the one that becomes init.
	runtime.LockOSThread()
	if err := unix.Unmount(InitPath, unix.MNT_DETACH); err != nil {
		return fmt.Errorf("uncovering the image's %s: %w", InitPath, err)
	}
	if err := shieldNode(); err != nil {
		return fmt.Errorf("shielding the node's kernel settings: %w", err)
	}
	if err := startGuard(); err != nil {
		return fmt.Errorf("shielding the node's kernel settings: %w", err)
	}
	// A pod without this file has no name server to pass on.
	resolvConf, _ := os.ReadFile("/etc/resolv.conf")
	args = withNameServers(args, string(resolvConf))
	if gpus, _ := filepath.Glob("/dev/dri/renderD*"); len(gpus) == 0 {
		args = withoutGPU(args)
	}
	if os.Getenv(LibraryVariable) == WrapperDir {
		_ = os.Unsetenv(LibraryVariable)
	}
	err := unix.Exec(InitPath, append([]string{InitPath}, args...), os.Environ())
	return fmt.Errorf("starting the image's %s: %w", InitPath, err)
}
