//go:build unix

package devenvs

import "syscall"

// detached returns process attributes that keep the terminal's Ctrl-C from reaching a child process.
func detached() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
