package devenvs

import "syscall"

// detached returns process attributes that keep the terminal's Ctrl-C from reaching a child process.
func detached() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{CreationFlags: syscall.CREATE_NEW_PROCESS_GROUP}
}
