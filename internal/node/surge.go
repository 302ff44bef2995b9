package node

// A surge is a rise of a pod's memory by at least leastRise at each of leastLooks looks in a row, and by a surgeShare of what
// was paged out in all. One answer, or a probe, reads less than that, and reads it at once.
const (
	leastRise  = mebibyte / 2
	leastLooks = 3
	surgeShare = 16
)

// surge tells when a program is going through all of its memory, as under load or in a garbage collection.
type surge struct {
	pagedOut int64
	resident int64
	// looks and risen describe the rise that is under way.
	looks int
	risen int64
}

func newSurge(resident, awake int64) surge {
	return surge{pagedOut: awake - resident, resident: resident}
}

// look takes a sample of the pod's memory, and reports whether that shows a surge.
func (s *surge) look(resident int64) bool {
	rise := resident - s.resident
	s.resident = resident
	if rise < leastRise {
		s.looks = 0
		s.risen = 0
		return false
	}
	s.looks++
	s.risen += rise
	return s.looks >= leastLooks && s.risen >= s.pagedOut/surgeShare
}
