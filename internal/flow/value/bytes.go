package value

import (
	"errors"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// A string may hold bytes that are not UTF-8, such as an uploaded image. So that they survive the store and the way to
// another module, JSON has each as an unpaired surrogate: byteEscapes plus the byte. No text contains those.
const byteEscapes = 0xdc00

// ErrNotText reports bytes that are not UTF-8, in a place that would replace them.
var ErrNotText = errors.New("a string has bytes that are not UTF-8 text; put b64encode() around it")

// CheckText returns ErrNotText if any string or key in v is not UTF-8. v must be within the limits of a message.
func CheckText(v Value) error {
	if !utf8.ValidString(v.text) {
		return ErrNotText
	}
	for _, key := range v.Keys() {
		if !utf8.ValidString(key) {
			return ErrNotText
		}
	}
	for _, item := range v.Items() {
		if err := CheckText(item); err != nil {
			return err
		}
	}
	return nil
}

// unescape returns the content of a valid JSON string, given without its quotes.
func unescape(rest string) string {
	text := make([]byte, 0, len(rest))
	for {
		plain, escape, found := strings.Cut(rest, `\`)
		text = append(text, plain...)
		if !found {
			return string(text)
		}
		if at := strings.IndexByte(`"\/bfnrt`, escape[0]); at >= 0 {
			text = append(text, "\"\\/\b\f\n\r\t"[at])
			rest = escape[1:]
			continue
		}
		r := codeUnit(escape[1:])
		rest = escape[len("u0000"):]
		if strings.HasPrefix(rest, `\u`) {
			if pair := utf16.DecodeRune(r, codeUnit(rest[2:])); pair != utf8.RuneError {
				r = pair
				rest = rest[len(`\u0000`):]
			}
		}
		if byteEscapes+utf8.RuneSelf <= r && r <= byteEscapes+0xff {
			text = append(text, byte(r-byteEscapes))
		} else {
			text = utf8.AppendRune(text, r)
		}
	}
}

// codeUnit reads the four hexadecimal digits at the start of text.
func codeUnit(text string) rune {
	unit, _ := strconv.ParseUint(text[:4], 16, 16)
	return rune(unit)
}
