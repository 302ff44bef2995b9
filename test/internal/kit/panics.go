//go:build linux

package kit

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"sync"
)

// A server that panics is started again, and a reconcile that panics is tried again. Tests that wait for a result would then
// pass. So the logs are searched before they are removed.

// stackTrace matches what Go prints for the goroutine that has panicked, whether or not that is then recovered.
var stackTrace = regexp.MustCompile(`goroutine \d+ \[running\]`)

// excerptMargin is how much of a log is shown on each side of that.
const excerptMargin = 2000

var panics struct {
	sync.Mutex
	found error
}

// notePanics searches the logs in a folder for panics of Dormouse's own programs.
func notePanics(folder string) {
	panics.Lock()
	defer panics.Unlock()
	panics.found = errors.Join(panics.found, findPanics(folder))
}

func findPanics(folder string) (found error) {
	// A log that cannot be read has gone with its pod.
	_ = filepath.WalkDir(folder, func(path string, _ fs.DirEntry, _ error) error {
		if filepath.Ext(path) != ".log" {
			return nil
		}
		log, _ := os.ReadFile(path)
		at := stackTrace.FindIndex(log)
		if at != nil && bytes.Contains(log[at[0]:], []byte("dormouse.dev/dormouse/internal/")) {
			excerpt := log[max(0, at[0]-excerptMargin):min(len(log), at[1]+excerptMargin)]
			found = errors.Join(found, fmt.Errorf("%s has a panic:\n%s", path, excerpt))
		}
		return nil
	})
	return found
}

// Panics returns those of every Plane and Cluster that has been stopped.
func Panics() error {
	panics.Lock()
	defer panics.Unlock()
	return panics.found
}

// Exit ends a TestMain. The tests fail if err is not nil, or if one of Dormouse's programs has panicked.
func Exit(code int, err error) {
	if err := errors.Join(err, Panics()); err != nil {
		fmt.Println(err)
		code = 1
	}
	os.Exit(code)
}
