package attach

import (
	"fmt"

	"dormouse.dev/dormouse/internal/gateway/adb"
)

// maxStreams limits one client's open streams. A debugger with many forwards has dozens.
const maxStreams = 4096

// streams tracks which of a client's streams are open.
type streams struct {
	// open has the host's id of each open stream.
	open map[uint32]bool
	// offered has the device's id of each stream that the device has opened, as for adb reverse, until the host
	// answers.
	offered map[uint32]bool
}

func (s *streams) none() bool { return len(s.open) == 0 }

func (s *streams) fromHost(header adb.Header) error {
	switch header.Command {
	case adb.Open:
		return add(&s.open, header.Arg0)
	case adb.Okay:
		if s.offered[header.Arg1] {
			delete(s.offered, header.Arg1)
			return add(&s.open, header.Arg0)
		}
	case adb.Close:
		delete(s.open, header.Arg0)
		delete(s.offered, header.Arg1)
	case adb.Write:
	default:
		return errOutOfTurn
	}
	return nil
}

func (s *streams) fromDevice(header adb.Header) error {
	switch header.Command {
	case adb.Open:
		return add(&s.offered, header.Arg0)
	case adb.Close:
		delete(s.open, header.Arg1)
		delete(s.offered, header.Arg0)
	case adb.Okay, adb.Write:
	default:
		return errOutOfTurn
	}
	return nil
}

var errOutOfTurn = fmt.Errorf("%w: a greeting after the first", adb.ErrMalformed)

func add(set *map[uint32]bool, id uint32) error {
	if id == 0 || len(*set) >= maxStreams {
		return fmt.Errorf("%w: a stream with no id, or more than %d streams", adb.ErrMalformed, maxStreams)
	}
	if *set == nil {
		*set = map[uint32]bool{}
	}
	(*set)[id] = true
	return nil
}
