package adb

import (
	"bytes"
	"encoding/hex"
	"errors"
	"io"
	"slices"
	"testing"
)

func TestAMessageOnTheWire(t *testing.T) {
	const want = "4f50454e" + "07000000" + "00000000" + "03000000" + "df000000" + "b0afbab1" + "6c7300"
	if got := hex.EncodeToString(Message{Command: Open, Arg0: 7, Payload: []byte("ls\x00")}.Bytes()); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestWhatIsNotADBIsRefusedFromItsHeader(t *testing.T) {
	for name, raw := range map[string][]byte{
		"HTTP":            []byte("GET / HTTP/1.1\r\nHost: device\r\n\r\n"),
		"unknown command": Header{Command: 1}.Append(nil),
		"oversized":       Header{Command: Write, Length: MaxPayload + 1}.Append(nil),
		"4 GiB":           Header{Command: Write, Length: 1<<32 - 1}.Append(nil),
	} {
		if _, err := Read(bytes.NewReader(raw), MaxPayload); !errors.Is(err, ErrMalformed) {
			t.Errorf("%s: got %v", name, err)
		}
	}
}

func TestWithout(t *testing.T) {
	for banner, want := range map[string]string{
		"host::features=a,delayed_ack,b":                 "host::features=a,b",
		"device::model=m;features=delayed_ack;more=1":    "device::model=m;features=;more=1",
		"device::x.features=delayed_ack;features=a":      "device::x.features=delayed_ack;features=a",
		"device::features=delayed_ack_v2,no_delayed_ack": "device::features=delayed_ack_v2,no_delayed_ack",
		"host::": "host::",
	} {
		if got := (Greeting{Banner: banner}).Without("delayed_ack").Banner; got != want {
			t.Errorf("%s: got %s, want %s", banner, got, want)
		}
	}
}

func TestCovers(t *testing.T) {
	device := Greeting{VersionNoChecksums, 8192, "device::features=a,b"}
	for promised, want := range map[Greeting]bool{
		{VersionChecksums, 4096, "device::model=m;features=b"}: true,
		{VersionNoChecksums, 8192, "device::features=a,c"}:     false,
		{VersionNoChecksums, 8193, "device::"}:                 false,
		{VersionNoChecksums + 1, 8192, "device::"}:             false,
	} {
		if device.Covers(promised) != want {
			t.Errorf("%+v: want %v", promised, want)
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(Greeting{VersionNoChecksums, MaxPayload, "host::features=cmd,delayed_ack"}.Message().Bytes())
	f.Add(Message{Command: Write, Arg0: 1, Arg1: 2, Payload: []byte("data")}.Bytes())
	f.Fuzz(func(t *testing.T, raw []byte) {
		from := bytes.NewReader(raw)
		message, err := Read(from, MaxGreeting)
		if err != nil {
			if !errors.Is(err, ErrMalformed) && !errors.Is(err, io.EOF) && !errors.Is(err, io.ErrUnexpectedEOF) {
				t.Fatal(err)
			}
			return
		}
		read := raw[:len(raw)-from.Len()]
		written := message.Bytes()
		withoutChecksum := func(b []byte) []byte { return slices.Concat(b[:16], b[20:]) }
		if !bytes.Equal(withoutChecksum(read), withoutChecksum(written)) {
			t.Fatalf("read %x, wrote %x", read, written)
		}
		if greeting, err := ParseGreeting(message); err == nil {
			less := greeting.Without("delayed_ack")
			if _, features, _ := less.cutFeatures(); !greeting.Covers(less) || slices.Contains(features, "delayed_ack") {
				t.Fatalf("%q became %q", greeting.Banner, less.Banner)
			}
		}
	})
}
