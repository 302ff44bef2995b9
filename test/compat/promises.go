//go:build linux

package main

import (
	"maps"
	"slices"
	"strconv"
	"strings"
)

// surface is what programs can depend on: a value for each name. A name with limitMark in it restricts the thing
// before the mark. A limit may go or be loosened, and only a new thing may have a new one. All else must stay as it is.
type surface map[string]string

const limitMark = " !"

func (s surface) limit(thing, name, value string) { s[thing+limitMark+name] = value }

func (s surface) String() string {
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(s)) {
		text.WriteString(line(name, s[name]) + "\n")
	}
	return text.String()
}

func line(name, value string) string { return name + " = " + value }

func parse(text string) surface {
	parsed := surface{}
	for line := range strings.Lines(text) {
		if name, value, found := strings.Cut(strings.TrimRight(line, "\r\n"), " = "); found {
			parsed[name] = value
		}
	}
	return parsed
}

// breaks says how now fails a program that was written against released.
func breaks(released, now surface) (found []string) {
	for name, was := range released {
		switch is, kept := now[name]; {
		case strings.Contains(name, limitMark):
		case !kept:
			found = append(found, "gone: "+line(name, was))
		case is != was:
			found = append(found, "changed: "+line(name, was)+", now "+is)
		}
	}
	for name, is := range now {
		thing, limit, isLimit := strings.Cut(name, limitMark)
		if _, old := released[thing]; !isLimit || !old {
			continue
		}
		if was, had := released[name]; !had {
			found = append(found, "new limit: "+line(name, is))
		} else if !allowsAsMuch(limit, was, is) {
			found = append(found, "tighter: "+line(name, was)+", now "+is)
		}
	}
	slices.Sort(found)
	return found
}

func allowsAsMuch(limit, was, is string) bool {
	before, _ := strconv.ParseFloat(was, 64)
	after, _ := strconv.ParseFloat(is, 64)
	switch {
	case strings.HasPrefix(limit, "max"):
		return after >= before
	case strings.HasPrefix(limit, "min"):
		return after <= before
	case limit == "enum":
		values := strings.Split(is, ",")
		return !slices.ContainsFunc(strings.Split(was, ","), func(value string) bool { return !slices.Contains(values, value) })
	}
	return was == is
}
