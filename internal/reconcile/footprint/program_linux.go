package footprint

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// unmapProgram lets go of the program's own pages, after which only those that a server uses come back.
// The binary is also the command line, and start-up has run the initialisers of all its libraries, Helm's
// among them. The pages stay in the page cache, but the kernel may now take them without a second thought.
func unmapProgram() {
	self, selfErr := os.Executable()
	maps, err := os.ReadFile("/proc/self/smaps")
	if err != nil || selfErr != nil {
		return
	}
	var start, end uintptr
	for line := range strings.Lines(string(maps)) {
		var permissions string
		var from, to uintptr
		if _, err := fmt.Sscanf(line, "%x-%x %s", &from, &to, &permissions); err == nil {
			if start, end = from, to; strings.Contains(permissions, "w") || !strings.HasSuffix(line, " "+self+"\n") {
				start, end = 0, 0
			}
		}
		// A mapping with pages of its own, as after relocation, could not be read back from the file.
		if start != 0 && strings.Join(strings.Fields(line), " ") == "Anonymous: 0 kB" {
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, start, end-start, unix.MADV_NOHUGEPAGE)
			_, _, _ = unix.Syscall(unix.SYS_MADVISE, start, end-start, unix.MADV_DONTNEED)
		}
	}
}
