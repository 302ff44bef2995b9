// Package efivars writes variables into the store of OVMF, the UEFI firmware of guests.
package efivars

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"unicode/utf16"

	"github.com/google/uuid"

	runtimev1 "dormouse.dev/dormouse/api/runtime/v1"
)

// authenticatedStore is the GUID of the kind of store whose variables begin with a header.
var authenticatedStore = uuid.MustParse("aaf32c78-947b-439a-a180-2e144ec37792")

// The store follows the header of a firmware volume, and begins with its GUID and its size.
const storeOffset, storeHeaderSize = 72, 28

// header comes before each variable's name and value.
type header struct {
	Start uint16
	State uint8
	_     uint8
	// Attributes say that the variable outlasts a reset, and that both the firmware and the operating system see it.
	Attributes uint32
	// These are for variables that are signed.
	_                   [28]byte
	NameSize, ValueSize uint32
	Vendor              [16]byte
}

// Add returns the empty store template with variables in it.
func Add(template []byte, variables []*runtimev1.EfiVariable) ([]byte, error) {
	kind := wireGUID(authenticatedStore)
	const first = storeOffset + storeHeaderSize
	if len(template) <= first || !bytes.HasPrefix(template[storeOffset:], kind[:]) || template[first] != 0xff {
		return nil, errors.New("the host's OVMF has no empty store of variables; install Debian's package ovmf")
	}
	var added bytes.Buffer
	for _, variable := range variables {
		vendor, err := uuid.Parse(variable.GetUuid())
		if err != nil {
			return nil, fmt.Errorf("the EFI variable %q: %w", variable.GetName(), err)
		}
		name := append(utf16.Encode([]rune(variable.GetName())), 0)
		// A bytes.Buffer takes every write.
		_ = binary.Write(&added, binary.LittleEndian, header{
			Start:      0x55aa,
			State:      0x3f,
			Attributes: 7,
			NameSize:   uint32(2 * len(name)),
			ValueSize:  uint32(len(variable.GetValue())),
			Vendor:     wireGUID(vendor),
		})
		_ = binary.Write(&added, binary.LittleEndian, name)
		added.Write(variable.GetValue())
		for added.Len()%4 != 0 {
			added.WriteByte(0xff)
		}
	}
	size := min(int(binary.LittleEndian.Uint32(template[storeOffset+len(kind):])), len(template)-storeOffset)
	if added.Len() > size-storeHeaderSize {
		return nil, fmt.Errorf("its EFI variables take more than the firmware's %d bytes", size)
	}
	store := slices.Clone(template)
	copy(store[first:], added.Bytes())
	return store, nil
}

// wireGUID returns id as UEFI stores it, with its first three fields in little-endian order.
func wireGUID(id uuid.UUID) [16]byte {
	slices.Reverse(id[:4])
	slices.Reverse(id[4:6])
	slices.Reverse(id[6:8])
	return id
}
