package expr

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"unicode"
	"unicode/utf8"

	"dormouse.dev/dormouse/internal/flow/value"
)

// maxWork limits how many values the searches in one expression may visit.
const maxWork = 4_000_000

var errTooMuchWork = errors.New("the search visits too many values; narrow the path, or split the array first")

type path struct {
	fromCurrent bool
	steps       []step
	// plural is set if the path can match more than one value.
	plural bool
}

// step is one part of a path. It selects key, or calls search if that is set.
type step struct {
	key    string
	search selector
}

// selector appends to found what it matches in from.
type selector func(s scope, from value.Value, found []value.Value) ([]value.Value, error)

// word reads the name of a function or a constant.
func (p *parser) word() string {
	rest := strings.TrimLeftFunc(p.rest, func(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) })
	word := p.rest[:len(p.rest)-len(rest)]
	p.rest = rest
	return word
}

// key reads the name after a dot. A dash that is followed by a letter is part of the name, so $.a-b is one key and
// $.a-1 is a subtraction.
func (p *parser) key() string {
	end := len(p.rest)
	for i, r := range p.rest {
		next, _ := utf8.DecodeRuneInString(p.rest[i+1:])
		dash := r == '-' && i > 0 && unicode.IsLetter(next)
		if !dash && r != '_' && r < utf8.RuneSelf && !unicode.IsLetter(r) && !unicode.IsDigit(r) {
			end = i
			break
		}
	}
	key := p.rest[:end]
	p.rest = p.rest[end:]
	switch {
	case key == "":
		p.unexpected("a key")
	case isDigit(key[0]):
		p.fail(fmt.Errorf("a key after a dot cannot start with a digit; write ['%s'] for a key, or [%[1]s] for an index", key))
	}
	return key
}

// segment reads one segment of a path into route, and reports whether there was one.
func (p *parser) segment(route *path) bool {
	if p.accept("[") {
		route.add(p.bracket())
		return true
	}
	descends := p.accept("..")
	if descends {
		route.add(step{search: descendants}, true)
	} else if !p.accept(".") {
		return false
	}
	switch {
	case strings.HasPrefix(p.rest, "["):
		p.expect("[")
		route.add(p.bracket())
	case strings.HasPrefix(p.rest, "*"):
		p.expect("*")
		route.add(step{search: everyItem}, true)
	case descends:
		route.add(step{search: member(p.key())}, false)
	default:
		route.add(step{key: p.key()}, false)
	}
	return true
}

func (p *parser) path(fromCurrent bool) term {
	route := &path{fromCurrent: fromCurrent}
	for more := true; more; {
		more = p.segment(route)
	}
	keys, plain := route.keys()
	if !fromCurrent {
		p.reads = append(p.reads, keys)
	}
	find := func(s scope) (value.Value, bool, error) {
		if plain {
			found, exists := reach(route.start(s), keys)
			return found, exists, nil
		}
		found, err := route.matches(s)
		switch len(found) {
		case 0:
			return value.Value{}, false, err
		case 1:
			return found[0], true, err
		default:
			return value.OfArray(found), true, err
		}
	}
	compiled := optional(find)
	compiled.path = route
	return compiled
}

func (r *path) add(next step, plural bool) {
	r.steps = append(r.steps, next)
	r.plural = r.plural || plural
}

// keys returns the plain keys at the start of the path, and whether they are the whole path.
func (r *path) keys() (keys []string, all bool) {
	for _, next := range r.steps {
		if next.search != nil {
			return keys, false
		}
		keys = append(keys, next.key)
	}
	return keys, true
}

func (r *path) start(s scope) value.Value {
	if r.fromCurrent {
		return s.current
	}
	return s.root
}

func (r *path) matches(s scope) (found []value.Value, err error) {
	if s.work == nil {
		s.work = new(int)
	}
	found = []value.Value{r.start(s)}
	for _, next := range r.steps {
		var reached []value.Value
		for _, from := range found {
			before := len(reached)
			if next.search != nil {
				reached, err = next.search(s, from, reached)
			} else if item, exists := field(from, next.key); exists {
				reached = append(reached, item)
			}
			if err != nil {
				return nil, err
			}
			*s.work += 1 + len(reached) - before
			if *s.work > maxWork {
				return nil, errTooMuchWork
			}
		}
		found = reached
	}
	return found, nil
}

// key is one step of a path of keys.
type key struct {
	name string
	// index is where in its object the key was last found. The messages on one edge mostly have the same shape, so looking
	// there first keeps the cost of reading every field of an object in proportion to their number.
	index atomic.Int32
}

func follow(at value.Value, keys []key) value.Value {
	for i := range keys {
		key := &keys[i]
		names := at.Keys()
		index := int(key.index.Load())
		if index >= len(names) || names[index] != key.name {
			index = slices.Index(names, key.name)
			if index < 0 {
				at, _ = field(at, key.name)
				continue
			}
			key.index.Store(int32(index))
		}
		at = at.Items()[index]
	}
	return at
}

// reach is like follow, but tells a missing value from null.
func reach(at value.Value, keys []string) (_ value.Value, exists bool) {
	for _, key := range keys {
		at, exists = field(at, key)
		if !exists {
			return at, false
		}
	}
	return at, true
}

// lengthKey, after a dot, also gives the length of an array or a string.
const lengthKey = "length"

func field(of value.Value, key string) (value.Value, bool) {
	if (of.Kind() == value.Array || of.Kind() == value.String) && key == lengthKey {
		return length(of), true
	}
	return of.Lookup(key)
}

// appendSelected appends what a key or an index selects, if anything.
func appendSelected(found []value.Value, from, selector value.Value) []value.Value {
	if index, ok := selector.Int(); ok && from.Kind() == value.Array {
		if index < 0 {
			index += int64(len(from.Items()))
		}
		if index >= 0 && index < int64(len(from.Items())) {
			return append(found, from.Items()[index])
		}
	} else if item, ok := field(from, selector.Text()); ok {
		return append(found, item)
	}
	return found
}

func everyItem(_ scope, from value.Value, found []value.Value) ([]value.Value, error) {
	return append(found, from.Items()...), nil
}

func descendants(s scope, from value.Value, found []value.Value) ([]value.Value, error) {
	if from.Kind() == value.Array || from.Kind() == value.Object {
		found = append(found, from)
	}
	for _, item := range from.Items() {
		found, _ = descendants(s, item, found)
	}
	return found, nil
}
