//go:build unix

package devenvs

import "syscall"

// detached keeps a process out of reach of the terminal's Ctrl-C.
func detached() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
